# expect: needs either oidc or jwt
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}]
  issuers: [{name: corp}]
