# expect: only a Role has an issuer
apiVersion: geminga.io/v1alpha1
kind: Grant
metadata:
  name: sample
spec:
  topicNamespace: orders
  topics: [{name: created}]
  actions: [Consume]
  subjects: [{kind: ServiceAccount, namespace: a, issuer: corp, name: scorer}]
