# expect: is not a size above zero
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  quotaPerRegion: {publish: {bytesPerSecond: 0}}
