apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  name: Order Créé
  partitions: 6
  subscriptions: [{name: billing}, {name: Fraud checks}]
  schema:
    type: Avro
    definition: '{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}'
    properties: {owner: payments}
  policies:
    retention: {maxAge: Unlimited, maxSizePerPartition: Unlimited}
    messageTTL: Unlimited
    compactionThreshold: Unlimited
  quotaPerRegion: {dispatch: {messagesPerSecond: 5}}
  deletionPolicy: Delete
