# expect: two regions have the same id
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}, {name: us, id: 1}]
