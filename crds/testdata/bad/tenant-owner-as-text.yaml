# expect: spec.owners[0]
# offline: must be a mapping
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  owners: [team-pay]
