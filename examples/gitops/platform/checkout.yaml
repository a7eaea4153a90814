# What the checkout team gets: a Kubernetes namespace, the right to declare topics in it, and a tenant with quotas.
apiVersion: v1
kind: Namespace
metadata:
  name: team-checkout
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: geminga
  namespace: team-checkout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: geminga-team-edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: team-checkout}
---
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: checkout
spec:
  owners:
    - namespace: team-checkout
  quotaPerRegion:
    storage: 60Gi
    publish: {bytesPerSecond: 20Mi}
    dispatch: {bytesPerSecond: 60Mi}
    partitions: 200
    connections: 500
