# With no replication, each region has a separate copy.
apiVersion: geminga.io/v1alpha1
kind: TopicNamespace
metadata:
  name: scores
  namespace: team-risk
spec:
  tenant: risk
  autoCreateTopics: {mode: Deny}
  policies:
    messageTTL: 1d
---
apiVersion: geminga.io/v1alpha1
kind: Topic
metadata:
  name: computed
  namespace: team-risk
spec:
  topicNamespace: scores
  subscriptions:
    - name: review
