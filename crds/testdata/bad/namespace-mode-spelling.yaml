# expect: spec.replication.mode
# offline: did you mean ActiveActive?
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec:
  tenant: payments
  replication: {mode: active-active, regions: [eu, us]}
