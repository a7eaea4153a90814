# expect: spec.tenant
# offline: is required
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: sample
spec: {}
