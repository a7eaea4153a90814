# expect: is not an HTTPS URL
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}]
  issuers: [{name: corp, oidc: {url: "http://login.example.com", audiences: [mq]}}]
