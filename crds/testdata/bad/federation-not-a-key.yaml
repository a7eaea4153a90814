# expect: is not a PUBLIC KEY block
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1, publicKeys: [{id: a, pem: "..."}]}]
