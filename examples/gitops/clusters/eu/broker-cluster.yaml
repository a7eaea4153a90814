apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: eu
  namespace: messaging
spec:
  storage:
    embedded: {size: 100Gi}
  peer:
    service: {type: LoadBalancer}
