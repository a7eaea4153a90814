# expect: spec.brokers.podTemplate.spec.containers
# offline: unknown field
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
  brokers: {podTemplate: {spec: {containers: [{name: extra}]}}}
