apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: [{name: created}, {prefix: ""}]
  actions: [Produce, Consume]
  subjects: [{kind: ServiceAccount, namespace: team-fraud, name: scorer}, {kind: Role, issuer: corp, name: batch}]
  subscriptions: [{prefix: fraud-}]
