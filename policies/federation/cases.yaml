- name: a call at home
  input: {caller_trust_domain: example.org, resource_trust_domain: example.org, action: delete}
  decision: allow
  reason: both agents are in the home domain

- name: a partner uses a listed action
  input: {caller_trust_domain: partner.example, resource_trust_domain: example.org, action: search}
  decision: allow
  reason: the partner may use this action

- name: we use what a partner offers
  input: {caller_trust_domain: example.org, resource_trust_domain: partner.example, action: translate}
  decision: allow
  reason: the partner offers this action

- name: an agreement does not work backwards
  input: {caller_trust_domain: example.org, resource_trust_domain: partner.example, action: search}
  decision: deny
  reason: no federation agreement covers this call

- name: a foreign orchestrator
  input:
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
    action: delete
  decision: deny
  reason: no federation agreement covers this call

- name: a domain that is no partner
  input: {caller_trust_domain: other.example, resource_trust_domain: example.org, action: search}
  decision: deny
  reason: no federation agreement covers this call

- name: no input
  input: {}
  decision: deny
  reason: no federation agreement covers this call
