apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  federation: core
  region: eu_west
  image: registry.example.com/geminga:0.1.0
  brokers:
    replicas: 0
    resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: 2}}
    podTemplate:
      metadata: {labels: {team: platform}, annotations: {example.com/scrape: "true"}}
      spec:
        nodeSelector: {disk: ssd}
        priorityClassName: high
        imagePullSecrets: [{name: registry}]
        tolerations: [{key: dedicated, operator: Exists}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]
  storage:
    embedded: {size: 1.5Ti, storageClassName: fast}
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
    - name: outside
      host: eu.mq.example.com
      service: {type: LoadBalancer, annotations: {example.com/internal: "true"}}
      tls: {mode: Disabled}
      authentication: {mode: Disabled}
  peer:
    service: {type: NodePort}
