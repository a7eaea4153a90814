# expect: spec.storage.bookKeeper
# offline: unknown field; use one of: embedded
apiVersion: geminga.io/v1alpha1
kind: BrokerCluster
metadata:
  name: sample
spec:
  listeners:
    - {name: apps, tls: {mode: Disabled}, authentication: {mode: Disabled}}
  storage: {bookKeeper: {copies: 3}}
