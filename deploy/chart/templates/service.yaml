apiVersion: v1
kind: Service
metadata:
  {{- include "weave.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "weave.selector" . | nindent 4 }}
  ports:
    # Whatever ended TLS on the way would hide the caller's identity.
    - {name: a2a, port: 8443, targetPort: a2a, appProtocol: tcp}
    {{- if eq .Values.role "gateway" }}
    - {name: people, port: 8444, targetPort: people, appProtocol: {{ empty .Values.gateway.tlsSecret | ternary "http" "https" }}}
    {{- end }}
