# expect: is not a duration
# offline: spec.policies.retention.maxAge
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  policies: {retention: {maxAge: 7 days}}
