apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: orders
  namespace: team-checkout
spec:
  tenant: checkout
  replication: {mode: ActiveActive, regions: [eu, us]}
  erasureDelay: 3d # long enough to cover a weekend
  policies:
    deduplication: true
    retention: {maxAge: 7d}
---
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: placed
  namespace: team-checkout
spec:
  topicNamespace: orders
  partitions: 6
  subscriptions:
    - name: billing
---
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: clicks
  namespace: team-checkout
spec:
  topicNamespace: orders
  quotaPerRegion: # so that a burst here leaves room for the orders
    publish: {bytesPerSecond: 2Mi}
  policies:
    retention: {maxAge: 1d}
  deletionPolicy: Delete
