apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
data:
  {{- merge (dict "weave.yaml" (include "weave.config" .)) .Values.policy.files .Values.policy.data | toYaml | nindent 2 }}
