# expect: "Delete"
# offline: use one of: Retain
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  deletionPolicy: Delete
