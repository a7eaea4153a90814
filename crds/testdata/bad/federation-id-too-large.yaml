# expect: spec.regions[0].id
# offline: 32 is too large; use 31 or less
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 32}]
