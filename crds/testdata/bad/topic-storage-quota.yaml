# expect: spec.quotaPerRegion.storage
# offline: unknown field
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: sample
spec:
  topicNamespace: orders
  quotaPerRegion: {storage: 1Gi}
