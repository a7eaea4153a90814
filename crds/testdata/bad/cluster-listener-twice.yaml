# expect: spec.listeners[1]
# offline: "apps" is listed twice
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
