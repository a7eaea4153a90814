# expect: metadata.lables
# offline: did you mean labels?
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
  lables: {a: b}
spec:
  topicNamespace: orders
