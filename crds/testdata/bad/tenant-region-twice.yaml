# expect: spec.regions[1]
# offline: listed twice
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  regions: [eu, eu]
