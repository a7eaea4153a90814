# expect: "Delete"
# offline: use one of: Retain
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  deletionPolicy: Delete
