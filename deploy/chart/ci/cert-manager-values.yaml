# An agent with no SPIRE, on cert-manager's SPIFFE CSI driver.
name: worker
trustDomain: example.org
identity: cert-manager
image: registry.example.org/worker:1.0.0
policy:
  files:
    policy.rego: |
      package weave.authz

      allow if input.source_agent.name == "planner"
