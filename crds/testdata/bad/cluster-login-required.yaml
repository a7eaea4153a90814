# expect: set authentication.mode to Disabled
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Required}}
