# What the risk team gets: a Kubernetes namespace, the right to declare topics in it, and a tenant with quotas.
apiVersion: v1
kind: Namespace
metadata:
  name: team-risk
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: geminga
  namespace: team-risk
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: geminga-team-edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: team-risk}
---
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: risk
spec:
  owners:
    - namespace: team-risk
  quotaPerRegion:
    storage: 20Gi
    publish: {bytesPerSecond: 5Mi}
    dispatch: {bytesPerSecond: 15Mi}
    partitions: 50
    connections: 500
