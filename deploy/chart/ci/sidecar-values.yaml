# An unmodified A2A agent behind `weave sidecar`.
role: sidecar
name: researcher
trustDomain: example.org
image: registry.example.org/weave:0.1.0
spire: {className: spire-spire}
upstream:
  image: registry.example.org/researcher:1.0.0
config:
  sidecar: {egress: "127.0.0.1:9998"}
  transport: {dns_template: "{name}:8443"}
  authorization:
    rules:
      - {callers: ["spiffe://example.org/agent/planner"], direction: inbound}
      - {callers: ["spiffe://example.org/agent/researcher"], callees: ["spiffe://example.org/agent/worker"]}
