# The other team's app. It works for as long as the Grant exists.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: auditor
  namespace: team-audit
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: audit
  namespace: team-audit
spec:
  selector:
    matchLabels: {app: audit}
  template:
    metadata:
      labels: {app: audit}
    spec:
      serviceAccountName: auditor
      automountServiceAccountToken: false
      volumes:
        - name: geminga
          projected:
            sources:
              - serviceAccountToken: {audience: "geminga:retail", path: token}
              - configMap: {name: shop-orders-geminga}
      containers:
        - name: consume
          image: geminga:0.1.0
          command: [/usr/local/bin/geminga, consume, shop/orders/placed, --subscription=audit-log]
          args: [--token-file=/geminga/token, --ca=/geminga/ca.crt]
          envFrom: [{configMapRef: {name: shop-orders-geminga}}]
          volumeMounts: [{name: geminga, mountPath: /geminga, readOnly: true}]
