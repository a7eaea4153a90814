# expect: belongs to another topic's partition
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: created-partition-0
spec:
  topicNamespace: orders
