{{/* The agent's weave.yaml: the user's `config`, with what the pod depends on put in. */}}
{{- define "weave.config" -}}
{{- $name := include "weave.name" . -}}
{{- $fixed := dict
  "agent" (dict "name" $name "trust_domain" (required "`trustDomain` is required" .Values.trustDomain) "data_dir" "/var/lib/weave/data")
  "identity" (dict "provider" "spiffe" "spiffe_endpoint" (printf "unix:///run/spire/sockets/%s" .Values.spire.socketName))
  "server" (dict "host" "0.0.0.0" "port" 8443 "graceful_shutdown_seconds" .Values.drainSeconds)
  "observability" (dict "metrics" (dict "enabled" true "host" "0.0.0.0" "port" 9090))
  "tasks" (dict "store" (.Values.postgres.url | default "sqlite"))
  "authorization" dict
-}}
{{- if eq .Values.identity "cert-manager" -}}
{{- $files := "/var/run/secrets/spiffe.io" -}}
{{- $_ := set $fixed "identity" (dict "provider" "mtls-static" "certificate_path" (print $files "/tls.crt") "private_key_path" (print $files "/tls.key") "ca_cert_path" (print $files "/ca.crt")) -}}
{{- $_ := set $fixed.agent "spiffe_id" (printf "spiffe://%s/ns/%s/sa/%s" .Values.trustDomain .Release.Namespace $name) -}}
{{- end -}}
{{- with .Values.policy.files }}{{ $_ := set $fixed.authorization "policy_files" (keys . | sortAlpha) }}{{ end -}}
{{- with .Values.policy.data }}{{ $_ := set $fixed.authorization "data_files" (keys . | sortAlpha) }}{{ end -}}
{{- if eq .Values.role "sidecar" -}}
{{- $_ := set $fixed "sidecar" (dict "upstream" (printf "http://127.0.0.1:%d" (int .Values.upstream.port))) -}}
{{- end -}}
{{- if eq .Values.role "gateway" -}}
{{- $_ := set $fixed "gateway" (dict "listen" "0.0.0.0:8444") -}}
{{- if .Values.gateway.tlsSecret -}}
{{- $_ := merge $fixed.gateway (dict "certificate_path" "/var/run/secrets/gateway/tls.crt" "private_key_path" "/var/run/secrets/gateway/tls.key") -}}
{{- end -}}
{{- end -}}
{{- include "weave.refuseOverlap" (list $fixed .Values.config "config") -}}

{{- $defaults := dict "server" (dict "public_url" (printf "https://%s.%s.svc:8443" $name .Release.Namespace)) -}}
{{- with .Values.spire.federatesWith }}{{ $_ := set $defaults "identity" (dict "allowed_trust_domains" .) }}{{ end -}}
{{- if eq .Values.identity "cert-manager" }}{{ $_ := set $defaults "agent" (dict "id_template" (printf "/ns/%s/sa/{name}" .Release.Namespace)) }}{{ end -}}
{{- if .Values.postgres.url -}}
{{/* Such a pod has no disk that outlasts it. */}}
{{- $_ := set $defaults "authorization" (dict "audit" (dict "destination" "stdout")) -}}
{{- end -}}
{{- mergeOverwrite $defaults (deepCopy .Values.config) $fixed | toYaml -}}
{{- end -}}

{{- define "weave.refuseOverlap" -}}
{{- $given := index . 1 -}}
{{- $path := index . 2 -}}
{{- range $key, $value := index . 0 -}}
{{- if hasKey $given $key -}}
{{- if and (kindIs "map" $value) (kindIs "map" (get $given $key)) -}}
{{- include "weave.refuseOverlap" (list $value (get $given $key) (printf "%s.%s" $path $key)) -}}
{{- else -}}
{{- fail (printf "`%s.%s` is set by the chart; see values.yaml" $path $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
