# expect: cannot be changed
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  name: Other
---
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec: {}
