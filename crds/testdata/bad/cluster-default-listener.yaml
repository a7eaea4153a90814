# expect: the default listener needs TLS and login
# offline: spec.listeners
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec: {}
