# expect: write Unlimited to turn expiry off
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  policies: {messageTTL: 0s}
