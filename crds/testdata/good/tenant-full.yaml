apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: sample
spec:
  name: Pay_Ments
  owners: [{namespace: team-pay}, {namespace: team-fraud}]
  regions: [eu, us]
  quotaPerRegion:
    storage: 500Gi
    publish: {bytesPerSecond: 1048576, messagesPerSecond: 20000}
    dispatch: {bytesPerSecond: 2Mi}
    partitions: 2000
    connections: 5000
  deletionPolicy: Retain
