- name: a neighbour
  input: {caller_trust_domain: example.org, resource_trust_domain: example.org}
  decision: allow
  reason: both agents are in one trust domain

- name: a foreign orchestrator
  input:
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
  decision: deny
  reason: only calls within one trust domain are allowed

- name: a domain that starts like ours
  input: {caller_trust_domain: example.org.partner.example, resource_trust_domain: example.org}
  decision: deny
  reason: only calls within one trust domain are allowed

- name: no input
  input: {}
  decision: deny
  reason: only calls within one trust domain are allowed
