# expect: spec.policies.messageTtl
# offline: did you mean messageTTL?
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  policies: {messageTtl: 1d}
