# expect: spec.partitions
# offline: use 10000 or less
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  partitions: 10001
