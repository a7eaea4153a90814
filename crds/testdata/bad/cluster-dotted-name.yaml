# expect: cannot begin a Service's name
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: eu.west
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
