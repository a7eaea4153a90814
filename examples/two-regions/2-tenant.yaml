# What the platform gives a team: a Kubernetes namespace, and a tenant with quotas.
apiVersion: v1
kind: Namespace
metadata:
  name: team-pay
---
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: payments
spec:
  owners:
    - namespace: team-pay
  quotaPerRegion:
    storage: 5Gi
    publish: {bytesPerSecond: 50Mi, messagesPerSecond: 20000}
