# The platform: one region, which by default has TLS and login, and a tenant for the shop's team.
# It has a federation of its own, so that it can run beside the other examples.
apiVersion: v1
kind: Namespace
metadata:
  name: messaging
---
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: main
  namespace: messaging
spec:
  federation: retail
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-shop
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-audit
---
apiVersion: geminga.io/v1alpha1
kind: Tenant
metadata:
  name: shop
spec:
  federation: retail
  owners:
    - namespace: team-shop
