# expect: spec.regions
# offline: list at least 1
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: []
