# What the team applies. Both regions take messages, and each copies them to the other.
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: orders
  namespace: team-pay
spec:
  tenant: payments
  replication:
    mode: ActiveActive
    regions: [eu, us]
  policies:
    deduplication: true
    retention: {maxAge: 7d, maxSizePerPartition: 500Mi}
---
# persistent://payments/orders/created
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: created
  namespace: team-pay
spec:
  topicNamespace: orders
  subscriptions:
    - name: billing
---
# persistent://payments/orders/shipped
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: shipped
  namespace: team-pay
spec:
  topicNamespace: orders
  partitions: 3
