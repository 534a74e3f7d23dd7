{{- define "weave.name" -}}
{{- $name := .Values.name | default .Release.Name -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,50}[a-z0-9])?$" $name) -}}
{{- fail (printf "`name` is %q; it must be up to 52 lower-case letters, digits and dashes, and begin with a letter" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "weave.selector" -}}
app.kubernetes.io/name: {{ include "weave.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "weave.labels" -}}
{{ include "weave.selector" . }}
app.kubernetes.io/component: {{ .Values.role }}
app.kubernetes.io/part-of: weave
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "weave.metadata" -}}
name: {{ include "weave.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "weave.labels" . | nindent 2 }}
{{- end -}}
