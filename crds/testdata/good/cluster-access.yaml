apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps}
    - {name: outside, tls: {secretRef: {name: mq}}}
    - {name: mesh, tls: {mode: Disabled}}
  administrators:
    - {kind: Role, name: admin}
    - {kind: ServiceAccount, namespace: platform, name: tools}
  certificateAuthority: {generation: 2, overlap: 1h}
