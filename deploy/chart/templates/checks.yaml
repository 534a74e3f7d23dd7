{{- /* Values that would render, and then fail or lose data in the cluster. */ -}}
{{- if and (not .Values.postgres.url) (or (gt (int .Values.replicas) 1) .Values.autoscaling.enabled) -}}
{{- fail "replicas need `postgres.url`: each would have tasks of its own" -}}
{{- end -}}
{{- if regexMatch "^[a-z]+://[^/@]*:[^/]*@|[?&]password=" .Values.postgres.url -}}
{{- fail "`postgres.url` goes in a ConfigMap; give its password in `postgres.passwordSecret`" -}}
{{- end -}}
{{- if and .Values.postgres.url .Values.networkPolicy.enabled (not .Values.networkPolicy.egress) -}}
{{- fail "`networkPolicy.egress` needs a rule for PostgreSQL" -}}
{{- end -}}
{{- if not (or .Values.policy.files (dig "authorization" "rules" "" .Values.config) (dig "authorization" "bundle" "" .Values.config) (dig "authorization" "opa_endpoint" "" .Values.config)) -}}
{{- fail "there is no policy: set `policy.files`, or `rules`, `bundle` or `opa_endpoint` under `config.authorization`" -}}
{{- end -}}
{{- if and (ne .Values.identity "spire") .Values.spire.federatesWith -}}
{{- fail "`spire` has no effect with `identity: cert-manager`; name partners under `config.identity`" -}}
{{- end -}}
{{- if and (dig "authorization" "bundle" "url" "" .Values.config) .Values.networkPolicy.enabled (not .Values.networkPolicy.egress) -}}
{{- fail "`networkPolicy.egress` needs a rule for the bundle's server" -}}
{{- end -}}
{{- if hasKey .Values.policy.data "weave.yaml" -}}
{{- fail "`policy.data` cannot have a file named weave.yaml" -}}
{{- end -}}
{{- if ne (eq .Values.role "hub") (hasKey .Values.config "hub_server") -}}
{{- fail "`role: hub` and `config.hub_server` go together" -}}
{{- end -}}
{{- if and (ne .Values.role "sidecar") (or .Values.upstream.image (hasKey .Values.config "sidecar")) -}}
{{- fail "`upstream` and `config.sidecar` need `role: sidecar`" -}}
{{- end -}}
{{- if eq .Values.role "gateway" -}}
{{- if not (and (dig "gateway" "issuers" "" .Values.config) (dig "gateway" "public_url" "" .Values.config)) -}}
{{- fail "a gateway needs `issuers` and `public_url` under `config.gateway`" -}}
{{- end -}}
{{- if eq (empty .Values.gateway.tlsSecret) (empty (dig "gateway" "tls_ends_before" false .Values.config)) -}}
{{- fail "a gateway needs either `gateway.tlsSecret` or `config.gateway.tls_ends_before: true`" -}}
{{- end -}}
{{- if and .Values.networkPolicy.enabled (not (and .Values.networkPolicy.people .Values.networkPolicy.egress)) -}}
{{- fail "a gateway needs `networkPolicy.people`, and a rule for its issuers in `networkPolicy.egress`" -}}
{{- end -}}
{{- if or (gt (int .Values.replicas) 1) .Values.autoscaling.enabled -}}
{{- fail "a gateway has one replica: the console's sessions are in its memory" -}}
{{- end -}}
{{- else if or .Values.gateway.tlsSecret .Values.networkPolicy.people (hasKey .Values.config "gateway") -}}
{{- fail "`gateway`, `config.gateway` and `networkPolicy.people` need `role: gateway`" -}}
{{- end -}}
{{- $egress := dig "sidecar" "egress" "" .Values.config | toString | splitList ":" | last -}}
{{- if or (has (int .Values.upstream.port) (list 8443 9090)) (has $egress (list "0" "8443" "9090")) -}}
{{- fail "`upstream.port` and `config.sidecar.egress` need fixed ports other than 8443 and 9090" -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) -}}
{{- fail "`autoscaling.minReplicas` is above `maxReplicas`" -}}
{{- end -}}
