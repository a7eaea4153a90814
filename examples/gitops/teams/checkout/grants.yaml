apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: risk
  namespace: team-checkout
spec:
  topicNamespace: orders
  topics:
    - name: placed
  actions: [Consume]
  subscriptions:
    - prefix: risk-
  subjects:
    - {kind: ServiceAccount, namespace: team-risk, name: scorer}
