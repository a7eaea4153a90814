# expect: spec.partitions
# offline: without quotes
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  partitions: "3"
