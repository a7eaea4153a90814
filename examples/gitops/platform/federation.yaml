# Replace each host with that of the region's peer Service, and each key with its BrokerCluster's status.publicKey.
# The private halves of these two were thrown away.
apiVersion: geminga.io/v1alpha1
kind: Federation
metadata:
  name: default
spec:
  regions:
    - name: eu
      id: 1
      peer: {host: eu.peer.example.com}
      publicKeys:
        - id: "2026"
          pem: |
            -----BEGIN PUBLIC KEY-----
            MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE8CP97wWryKP7aLkek47dqoVscmVW
            WxIg3sa86TLDLYoS6uRHo5JoJ5Eyr4CcwHvoS8rUYDjYsob1xPZeYk2rwQ==
            -----END PUBLIC KEY-----
    - name: us
      id: 2
      peer: {host: us.peer.example.com}
      publicKeys:
        - id: "2026"
          pem: |
            -----BEGIN PUBLIC KEY-----
            MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEWYNzWMfjLB5GedqkxuC17jlzl8Lr
            lSS6DAQqisWRDjB0kaUr7rJi7a71PP+FqJ9eV6VxOZLDw5zUyRca70S1JA==
            -----END PUBLIC KEY-----
