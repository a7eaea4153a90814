# expect: embedded storage serves one broker
# offline: spec.brokers.replicas
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
  brokers: {replicas: 3}
