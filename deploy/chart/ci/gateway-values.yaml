# A gateway, where people sign in. It serves TLS itself, with the certificate in a Secret.
role: gateway
name: gateway
trustDomain: example.org
image: registry.example.org/weave:0.1.0
spire: {className: spire-spire}
gateway: {tlsSecret: agents-example-org}
service: {type: LoadBalancer}
networkPolicy:
  people: [{ipBlock: {cidr: 10.0.0.0/8}}]
  # The issuer.
  egress: [{to: [{ipBlock: {cidr: 192.0.2.10/32}}], ports: [{port: 443}]}]
config:
  gateway:
    public_url: https://agents.example.org:8444
    issuers:
      corp: {url: "https://login.example.org/realms/corp", audience: weave, client_id: weave-console}
    console: {operators: ["group:corp/operators"]}
  hub: {address: "hub:8443"}
  # Agents that have not joined the hub.
  peers:
    worker: {spiffe_id: "spiffe://example.org/agent/worker", address: "worker:8443"}
policy:
  files:
    policy.rego: |
      package weave.authz

      default allow := false

      # Each agent decides for itself what a person may do there.
      allow if {
      	input.direction == "outbound"
      	input.user.issuer == "corp"
      }

      allow if {
      	input.direction == "outbound"
      	input.target_agent.name == "hub"
      }
