# expect: are reserved
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: peer, tls: {mode: Disabled}, authentication: {mode: Disabled}}
