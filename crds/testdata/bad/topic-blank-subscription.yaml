# expect: is blank or has a control character
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  subscriptions: [{name: " "}]
