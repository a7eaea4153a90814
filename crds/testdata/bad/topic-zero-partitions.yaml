# expect: spec.partitions
# offline: 0 is too small
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  partitions: 0
