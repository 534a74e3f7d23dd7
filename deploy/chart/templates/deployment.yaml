{{- if .Values.postgres.url }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "weave.selector" . | nindent 6 }}
  template:
    {{- include "weave.pod" . | nindent 4 }}
{{- end }}
