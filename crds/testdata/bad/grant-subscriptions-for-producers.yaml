# expect: has no effect without Consume
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: [{name: created}]
  actions: [Produce]
  subjects: [{kind: Role, name: batch}]
  subscriptions: [{prefix: a}]
