{{- if .Values.createBrokerNamespaces }}
{{- range $namespace := include "geminga.brokerNamespaces" . | fromJsonArray }}
{{- if and (ne $namespace $.Release.Namespace) (not (lookup "v1" "Namespace" "" $namespace)) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  annotations:
    # It holds the regions' volumes and keys.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
{{- end }}
{{- end }}
{{- end }}
