apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  replication: {mode: None, regions: [eu]}
  autoCreateTopics: {mode: Deny}
  policies: {retention: {maxAge: 0s}}
