suspended:
  - spiffe://example.org/agent/retired

# action -> the callers that may still use it
restricted:
  delete:
    - spiffe://example.org/agent/orchestrator
