# expect: has no effect while mode is Deny
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  autoCreateTopics: {mode: Deny, partitions: 3}
