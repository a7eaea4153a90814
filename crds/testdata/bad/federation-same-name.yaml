# expect: spec.regions[1]
# offline: "eu" is listed twice
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}, {name: eu, id: 2}]
