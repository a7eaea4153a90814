# expect: leave out any scheme, port and path
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, host: "mq.example.com:6650", tls: {mode: Disabled}, authentication: {mode: Disabled}}
