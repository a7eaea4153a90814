apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  name: Orders_V2
  replication: {mode: ActiveActive, regions: [eu, us]}
  autoCreateTopics: {mode: Allow, partitions: 4}
  quotaPerRegion: {publish: {messagesPerSecond: 9}, dispatch: {bytesPerSecond: 1k}}
  erasureDelay: 1h
  deletionPolicy: Delete
  policies:
    retention: {maxAge: 7d, maxSizePerPartition: 10Gi}
    messageTTL: 24h
    deduplication: true
    backlogQuota: {maxSizePerPartition: 1Gi, maxAge: 1h30m, whenFull: DropOldest}
    maxUnackedPerConsumer: 500
    publishRatePerPartition: {bytesPerSecond: 1M, messagesPerSecond: 100}
    compactionThreshold: 100Mi
    schemas: {compatibility: BackwardTransitive, autoUpdate: false, required: true}
