apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions: [{name: eu, id: 1}]
  issuers:
    - {name: corp, oidc: {url: "https://login.example.com/realms/mq", audiences: [mq], roleClaim: email}}
    - name: legacy
      jwt:
        publicKeys:
          - id: "1"
            pem: |
              -----BEGIN PUBLIC KEY-----
              MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAh0qVU0HrZC46WLBkzeEpOBTYx0e
              oVkDs/nwnXED1bkbyebCok/vtAwzYDMDsUcxreNFElbrtF9B8bCJWGfmcw==
              -----END PUBLIC KEY-----
