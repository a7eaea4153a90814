# expect: spec.partitons
# offline: unknown field; did you mean partitions?
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  partitons: 3
