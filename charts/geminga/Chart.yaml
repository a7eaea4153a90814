apiVersion: v2
name: geminga
description: Multi-tenant, multi-region, Pulsar-compatible messaging from Kubernetes manifests
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [pulsar, messaging, operator]
