agent: {name: desk, trust_domain: example.org}
authorization:
  policy_files: [policy.rego]
sidecar:
  upstream: http://127.0.0.1:9701
  egress: 127.0.0.1:9702
tasks:
  operators: ["spiffe://example.org/user/developer"]
