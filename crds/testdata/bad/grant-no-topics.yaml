# expect: spec.topics
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: []
  actions: [Consume]
  subjects: [{kind: Role, name: batch}]
