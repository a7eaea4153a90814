apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: sample
spec:
  regions:
    - name: eu
      id: 1
      peer: {host: eu.peer.example.com, port: 443}
      publicKeys:
        - id: "2026"
          pem: |
            -----BEGIN PUBLIC KEY-----
            MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEAh0qVU0HrZC46WLBkzeEpOBTYx0e
            oVkDs/nwnXED1bkbyebCok/vtAwzYDMDsUcxreNFElbrtF9B8bCJWGfmcw==
            -----END PUBLIC KEY-----
    - {name: us, id: 2, peer: {host: "2001:db8::1"}}
    - {name: ap, id: 31}
