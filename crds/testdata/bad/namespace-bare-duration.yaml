# expect: spec.policies.messageTTL
# offline: with a unit
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  policies: {messageTTL: 3600}
