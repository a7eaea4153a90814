# expect: has no effect while mode is Disabled
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners: [{name: apps, tls: {mode: Disabled, secretRef: {name: mq}}}]
