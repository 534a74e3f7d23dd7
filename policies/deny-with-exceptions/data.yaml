suspended:
  - spiffe://example.org/agent/retired

# A capability, or an operation such as CancelTask -> the callers that may still use it
restricted:
  delete:
    - spiffe://example.org/agent/orchestrator
