# expect: spec.quotaPerRegion.connections
# offline: unknown field
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  quotaPerRegion: {connections: 5000}
