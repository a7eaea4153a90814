# expect: set tls.mode to Disabled
# offline: spec.listeners[0].tls.mode
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, authentication: {mode: Disabled}}
