# expect: audiences
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}]
  issuers: [{name: corp, oidc: {url: "https://login.example.com"}}]
