{{- if not .Values.postgres.url }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "weave.name" . | quote }}
  replicas: {{ .Values.replicas }}
  # Or a pod that never became ready would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "weave.selector" . | nindent 6 }}
  template:
    {{- include "weave.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.sqlite.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.sqlite.size }}}
{{- end }}
