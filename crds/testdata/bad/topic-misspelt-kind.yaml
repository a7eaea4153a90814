# expect: Topik
# offline: did you mean Topic?
apiVersion: geminga.io/v1alpha1
kind: Topik
metadata:
  name: sample
spec:
  topicNamespace: orders
