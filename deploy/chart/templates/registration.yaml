{{- if and (eq .Values.identity "spire") .Values.spire.register }}
{{- if not (kindIs "string" .Values.spire.className) }}{{ fail "`spire.className` is required, or `spire.register: false`" }}{{ end }}
{{- $name := include "weave.name" . }}
{{- $path := dig "agent" "id_template" "/agent/{name}" .Values.config | replace "{name}" $name }}
{{- $id := dig "agent" "spiffe_id" (printf "spiffe://%s%s" .Values.trustDomain $path) .Values.config }}
{{- /* SPIRE refuses an entry that federates with a domain whose bundle it lacks. So the first names none, and each partner has its own. */}}
{{- range $index, $partner := prepend .Values.spire.federatesWith "" }}
---
apiVersion: spire.spiffe.io/v1alpha1
kind: ClusterSPIFFEID
metadata:
  name: {{ printf "weave.%s.%s%s" $.Release.Namespace $name (ternary (printf ".partner-%d" $index) "" (gt $index 0)) | quote }}
  labels:
    {{- include "weave.labels" $ | nindent 4 }}
spec:
  className: {{ quote $.Values.spire.className }}
  spiffeIDTemplate: {{ quote $id }}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
  podSelector:
    matchLabels:
      {{- include "weave.selector" $ | nindent 6 }}
  workloadSelectorTemplates:
    - {{ printf "k8s:sa:%s" $name | quote }}
    - k8s:container-name:weave
  {{- if $partner }}
    # Entries with the same ID and selectors count as one.
    - {{ printf "k8s:pod-label:weave-partner-%d:true" $index | quote }}
  federatesWith: [{{ quote $partner }}]
  {{- end }}
{{- end }}
{{- end }}
