# expect: spec.regions[0].name
# offline: put it in quotes
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: no, id: 1}]
