apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
automountServiceAccountToken: false
