# expect: needs either name or prefix
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: [{name: a, prefix: b}]
  actions: [Consume]
  subjects: [{kind: Role, name: batch}]
