# expect: is not a size above zero
# offline: spec.quotaPerRegion.storage
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  quotaPerRegion: {storage: 10GB}
