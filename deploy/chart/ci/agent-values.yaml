# An agent on SQLite.
name: worker
trustDomain: example.org
image: registry.example.org/weave:0.1.0
command: [reference-agent, /etc/weave/weave.yaml]
spire: {className: spire-spire}
policy:
  files:
    policy.rego: |
      package weave.authz

      default allow := false

      allow if input.action in data.grants[input.source_agent.name]

      allow if {
      	input.user.issuer == "corp"
      	"support" in input.user.groups
      	input.action == "echo"
      }
  data:
    grants.yaml: |
      grants: {planner: [echo]}
config:
  people: {gateways: ["spiffe://example.org/agent/gateway"]}
  server: {max_body_bytes: 8388608}
