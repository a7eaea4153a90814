# expect: spec.topicNamspace
# offline: did you mean topicNamespace?
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamspace: orders
