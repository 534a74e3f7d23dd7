{{- if eq .Values.identity "cert-manager" }}
{{- /* The driver asks for the certificate in the name of the pod's service account. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [cert-manager.io], resources: [certificaterequests], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "weave.name" . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "weave.name" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
