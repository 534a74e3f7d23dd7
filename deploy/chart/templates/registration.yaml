{{- if .Values.spire.register }}
{{- $name := include "weave.name" . }}
{{- $id := dig "agent" "spiffe_id" (printf "spiffe://%s/agent/%s" .Values.trustDomain $name) .Values.config }}
apiVersion: spire.spiffe.io/v1alpha1
kind: ClusterSPIFFEID
metadata:
  name: {{ printf "weave.%s.%s" .Release.Namespace $name | quote }}
  labels:
    {{- include "weave.labels" . | nindent 4 }}
spec:
  {{- if not (kindIs "string" .Values.spire.className) }}{{ fail "`spire.className` is required, or `spire.register: false`" }}{{ end }}
  className: {{ quote .Values.spire.className }}
  spiffeIDTemplate: {{ quote $id }}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
  podSelector:
    matchLabels:
      {{- include "weave.selector" . | nindent 6 }}
  workloadSelectorTemplates:
    - {{ printf "k8s:sa:%s" $name | quote }}
    - k8s:container-name:weave
  {{- with .Values.spire.federatesWith }}
  federatesWith: {{ toJson . }}
  {{- end }}
{{- end }}
