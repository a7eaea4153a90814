# expect: metadata.name
# offline: spec.name
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: Order_Created
spec:
  topicNamespace: orders
