# expect: a ServiceAccount needs a namespace
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: [{name: created}]
  actions: [Consume]
  subjects: [{kind: ServiceAccount, name: scorer}]
