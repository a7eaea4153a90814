{{- $name := include "geminga.name" . }}
# RBAC cannot narrow a verb by label, so this does: the operator may write only ConfigMaps and Secrets that it made.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "geminga.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps, secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  validations:
    - message: the Geminga operator may write only its own ConfigMaps and Secrets
      reason: Forbidden
      expression: >-
        (request.operation == 'CREATE' ? [object] : request.operation == 'DELETE' ? [oldObject] : [object, oldObject])
        .all(it, has(it.metadata.labels) && (
        'geminga.io/connection' in it.metadata.labels && it.metadata.name.endsWith('-geminga') ||
        'geminga.io/broker-cluster' in it.metadata.labels &&
        request.namespace in {{ include "geminga.brokerNamespaces" . }}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "geminga.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
