# expect: spec.brokers.resources.limits.memory
# offline: "1GB" is not valid
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
  brokers: {resources: {limits: {memory: 1GB}}}
