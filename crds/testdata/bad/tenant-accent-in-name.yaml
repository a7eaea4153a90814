# expect: is not a valid name
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  name: équipe
