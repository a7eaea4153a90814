# All that the us cluster runs. Only the BrokerCluster differs between clusters.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - broker-cluster.yaml
  - ../../platform
  - ../../teams/checkout
  - ../../teams/risk
