# What the shop's team applies. The operator answers with the ConfigMap orders-geminga.
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: orders
  namespace: team-shop
spec:
  tenant: shop
  policies:
    retention: {maxAge: 7d, maxSizePerPartition: 500Mi}
---
# persistent://shop/orders/placed
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: placed
  namespace: team-shop
spec:
  topicNamespace: orders
---
# Another team may read it, with subscriptions of its own. Its namespace gets the ConfigMap shop-orders-geminga.
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: audit
  namespace: team-shop
spec:
  topicNamespace: orders
  topics: [{name: placed}]
  actions: [Consume]
  subscriptions: [{prefix: audit-}]
  subjects:
    - {kind: ServiceAccount, namespace: team-audit, name: auditor}
