apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
  labels: {app.kubernetes.io/name: Shop}
spec:
  topicNamespace: orders
  partitions: 3.0
  policies: {deduplication: yes}
