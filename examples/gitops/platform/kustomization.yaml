# What only the platform team may change.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - federation.yaml
  - checkout.yaml
  - risk.yaml
