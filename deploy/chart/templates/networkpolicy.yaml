{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weave.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with an empty `from` lets everyone in, so an empty list makes no rule.
  ingress:
    {{- with .Values.networkPolicy.callers }}
    - from: {{ toJson . }}
      ports: [{port: 8443}]
    {{- end }}
    {{- with .Values.networkPolicy.people }}
    - from: {{ toJson . }}
      ports: [{port: 8444}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 9090}]
    {{- end }}
  egress:
    {{- with .Values.networkPolicy.dns }}{{ toYaml . | nindent 4 }}{{ end }}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: weave}
      ports: [{port: 8443}]
    {{- with .Values.networkPolicy.egress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
