- name: an ordinary action
  input:
    caller_spiffe_id: spiffe://example.org/agent/planner
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    action: search
  decision: allow
  reason: no restriction applies

- name: a restricted action
  input:
    caller_spiffe_id: spiffe://example.org/agent/planner
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    action: delete
  decision: deny
  reason: this action is restricted

- name: the exception to a restriction
  input:
    caller_spiffe_id: spiffe://example.org/agent/orchestrator
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    action: delete
  decision: allow
  reason: no restriction applies

- name: a suspended caller
  input:
    caller_spiffe_id: spiffe://example.org/agent/retired
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    action: search
  decision: deny
  reason: the caller is suspended

- name: two objections at once
  input:
    caller_spiffe_id: spiffe://example.org/agent/retired
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    action: delete
  decision: deny
  reason: the caller is suspended; this action is restricted

- name: a foreign orchestrator
  input:
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
    action: delete
  decision: deny
  reason: this action is restricted

- name: a foreign caller of an ordinary action
  input:
    caller_spiffe_id: spiffe://partner.example/agent/planner
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
    action: search
  decision: deny
  reason: only calls within one trust domain are allowed

- name: no input
  input: {}
  decision: deny
  reason: only calls within one trust domain are allowed
