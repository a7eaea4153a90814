# expect: metadata.labels
# offline: Kubernetes forbids "two words"
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
  labels: {team: two words}
spec:
  topicNamespace: orders
