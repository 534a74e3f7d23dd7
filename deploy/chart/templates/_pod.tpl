{{- define "weave.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{- define "weave.pod" -}}
metadata:
  labels:
    {{- include "weave.labels" . | nindent 4 }}
    {{- range $index, $_ := .Values.spire.federatesWith }}
    weave-partner-{{ add1 $index }}: "true"
    {{- end }}
  annotations:
    # A new config takes a restart. A new policy does not, so it is left out.
    checksum/config: {{ include "weave.config" . | sha256sum | quote }}
    {{- with .Values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  serviceAccountName: {{ include "weave.name" . | quote }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  # The hook below, the drain, and time for a last audit checkpoint.
  terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
  securityContext:
    runAsNonRoot: true
    {{- with .Values.runAsUser }}
    runAsUser: {{ int . }}
    runAsGroup: {{ int . }}
    fsGroup: {{ int . }}
    {{- end }}
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $.Values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if eq .Values.role "sidecar" }}
  initContainers:
    # In Kubernetes' terms the upstream is the sidecar, so that it starts first and outlives the drain.
    - name: upstream
      restartPolicy: Always
      image: {{ required "`upstream.image` is required" .Values.upstream.image | quote }}
      {{- with .Values.upstream.command }}
      command: {{ toJson . }}
      {{- end }}
      env:
        - {name: HOST, value: 127.0.0.1}
        - {name: PORT, value: {{ int .Values.upstream.port | quote }}}
        {{- with dig "sidecar" "egress" "" .Values.config }}
        - {name: WEAVE_EGRESS_URL, value: {{ printf "http://%s" . | quote }}}
        {{- end }}
        {{- with .Values.upstream.env }}{{ toYaml . | nindent 8 }}{{ end }}
      resources: {{ toJson .Values.upstream.resources }}
      securityContext:
        {{- if .Values.runAsUser }}
        runAsUser: {{ int .Values.upstream.runAsUser }}
        {{- end }}
        {{- include "weave.confined" . | nindent 8 }}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        {{- with .Values.upstream.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- end }}
  containers:
    - name: weave
      image: {{ required "`image` is required" .Values.image | quote }}
      {{- if .Values.command }}
      command: {{ toJson .Values.command }}
      {{- else if ne .Values.role "agent" }}
      command: [weave, {{ .Values.role }}]
      {{- end }}
      workingDir: /etc/weave
      env:
        - {name: WEAVE_CONFIG, value: /etc/weave/weave.yaml}
        {{- if .Values.postgres.passwordSecret.name }}
        - name: PGPASSWORD
          valueFrom: {secretKeyRef: {{ toJson .Values.postgres.passwordSecret }}}
        {{- end }}
        {{- with .Values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      ports:
        - {name: a2a, containerPort: 8443}
        {{- if eq .Values.role "gateway" }}
        - {name: people, containerPort: 8444}
        {{- end }}
        - {name: metrics, containerPort: 9090}
      livenessProbe:
        httpGet: {path: /health/live, port: metrics}
        timeoutSeconds: 3
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /health/ready, port: metrics}
        timeoutSeconds: 3
        periodSeconds: 5
      lifecycle:
        # The port closes at SIGTERM, so the Service must first have stopped sending callers here.
        preStop: {sleep: {seconds: 5}}
      resources: {{ toJson .Values.resources }}
      securityContext:
        {{- include "weave.confined" . | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/weave, readOnly: true}
        - {name: identity, mountPath: {{ eq .Values.identity "spire" | ternary "/run/spire/sockets" "/var/run/secrets/spiffe.io" }}, readOnly: true}
        - {name: data, mountPath: /var/lib/weave}
        {{- if .Values.gateway.tlsSecret }}
        - {name: gateway-tls, mountPath: /var/run/secrets/gateway, readOnly: true}
        {{- end }}
        {{- with .Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - name: config
      configMap: {name: {{ include "weave.name" . | quote }}}
    - name: identity
      {{- if eq .Values.identity "spire" }}
      csi: {driver: {{ .Values.spire.csiDriver | quote }}, readOnly: true}
      {{- else }}
      csi:
        driver: spiffe.csi.cert-manager.io
        readOnly: true
        {{- with .Values.runAsUser }}
        # Otherwise only root's group can read the key.
        volumeAttributes: {spiffe.csi.cert-manager.io/fs-group: {{ int . | quote }}}
        {{- end }}
      {{- end }}
    {{- if .Values.postgres.url }}
    - {name: data, emptyDir: {}}
    {{- end }}
    {{- if eq .Values.role "sidecar" }}
    - {name: scratch, emptyDir: {}}
    {{- end }}
    {{- with .Values.gateway.tlsSecret }}
    - name: gateway-tls
      secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
    {{- end }}
    {{- with .Values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end -}}
