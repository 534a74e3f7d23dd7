on_behalf:
  # What may be done for each origin.
  origins:
    spiffe://example.org/user/alice: [search, deploy]
    spiffe://example.org/user/bob: [search]
    spiffe://example.org/agent/orchestrator: [search, deploy]
  # The agents that may pass a call on.
  relays:
    - spiffe://example.org/agent/gateway
    - spiffe://example.org/agent/orchestrator
  # Those whose word counts for an origin that signed nothing. Each can claim any origin, so list few.
  attesters:
    - spiffe://example.org/agent/gateway
  # Those who may list and decide approval requests.
  approvers:
    - spiffe://example.org/user/carol
