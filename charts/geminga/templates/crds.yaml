{{- /*
Templates, because Helm never upgrades a chart's crds/ folder. Kept on uninstall, because deleting a CRD deletes
all of its objects.
*/}}
{{- if .Values.installCRDs }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range $path, $_ := .Files.Glob "manifests/*.yaml" }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- else }}
{{- fail "the chart's manifests/ link to crds/manifests is broken; install from a full clone or a packaged chart" }}
{{- end }}
{{- end }}
