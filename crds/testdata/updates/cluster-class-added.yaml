# expect: cannot be changed
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
---
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
  storage: {embedded: {storageClassName: fast}}
