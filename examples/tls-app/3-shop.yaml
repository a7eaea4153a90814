# An app with no Secret. Kubernetes gives it a token, and the operator an address and a CA.
# It sends one message as it starts, and then prints what comes. `geminga consume` does not renew its token, so the
# container restarts when that expires; give a real client a function that reads the file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: team-shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      automountServiceAccountToken: false
      volumes:
        - name: geminga
          projected:
            sources:
              - serviceAccountToken: {audience: "geminga:retail", path: token}
              - configMap: {name: orders-geminga}
      initContainers:
        - name: produce
          image: geminga:0.1.0
          command: [/usr/local/bin/geminga, produce, shop/orders/placed, order-1]
          args: [--token-file=/geminga/token, --ca=/geminga/ca.crt]
          envFrom: [{configMapRef: {name: orders-geminga}}]
          volumeMounts: [{name: geminga, mountPath: /geminga, readOnly: true}]
      containers:
        - name: consume
          image: geminga:0.1.0
          command: [/usr/local/bin/geminga, consume, shop/orders/placed, --subscription=shipping]
          args: [--token-file=/geminga/token, --ca=/geminga/ca.crt]
          envFrom: [{configMapRef: {name: orders-geminga}}]
          volumeMounts: [{name: geminga, mountPath: /geminga, readOnly: true}]
