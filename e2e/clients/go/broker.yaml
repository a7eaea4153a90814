# The broker that the suite's own standalone.conf describes. Paths start from the folder that its tests run in.
maxMessageBytes: 1048576
listeners:
  - name: plain
    requiresLogin: true
  - name: tls
    port: 6651
    httpPort: 8443
    # The only name in the certificate.
    advertised: {host: localhost, port: 6651, httpPort: 8443}
    tls:
      certificateFile: ../integration-tests/certs/broker-cert.pem
      keyFile: ../integration-tests/certs/broker-key.pem
    requiresLogin: true
login:
  tokenSecretFile: ../integration-tests/tokens/secret.key
  clientAuthoritiesFile: ../integration-tests/certs/cacert.pem
  anonymousRole: anonymous
  administratorRoles: [admin]
