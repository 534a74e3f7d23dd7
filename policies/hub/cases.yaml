- name: an agent registers
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/worker
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: RegisterAgent
    action: RegisterAgent
  decision: allow
  reason: the caller is of the hub's trust domain

- name: an agent finds another
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/worker
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: DiscoverAgents
    action: ShowAgent
    arguments: {agent: "spiffe://example.org/agent/planner"}
  decision: allow
  reason: the caller is of the hub's trust domain

- name: an agent does not find an unlisted one
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/worker
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: DiscoverAgents
    action: ShowAgent
    arguments: {agent: "spiffe://example.org/agent/payroll"}
  decision: deny
  reason: only operators may do this

- name: an operator finds an unlisted agent
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/user/ada
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: DiscoverAgents
    action: ShowAgent
    arguments: {agent: "spiffe://example.org/agent/payroll"}
  decision: allow
  reason: the caller is an operator

- name: an operator sets standing
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/user/ada
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: SetStanding
    action: SetStanding
  decision: allow
  reason: the caller is an operator

- name: an agent sets standing
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/worker
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: SetStanding
    action: SetStanding
  decision: deny
  reason: only operators may do this

- name: a user who is no operator reads runs
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/user/bob
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    operation: ListRuns
    action: ListRuns
  decision: deny
  reason: only operators may do this

- name: a gateway reports its own calls
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: null
    operation: ReportRecords
    action: ReportRecords
  decision: allow
  reason: the caller is of the hub's trust domain

- name: a person in the operators' group reads runs
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: corp, subject: olga, groups: [operators]}
    operation: ListRuns
    action: ListRuns
  decision: allow
  reason: the caller is an operator

- name: a person in a group of that name at another issuer
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: partner, subject: olga, groups: [operators]}
    operation: ListRuns
    action: ListRuns
  decision: deny
  reason: only operators may do this

- name: a person who is no operator discovers agents
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: corp, subject: sam, groups: [support]}
    operation: DiscoverAgents
    action: DiscoverAgents
  decision: deny
  reason: only operators may do this

- name: a person does not get the rights of a caller that is an operator
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/user/ada
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: corp, subject: sam, groups: [support]}
    operation: SetStanding
    action: SetStanding
  decision: deny
  reason: only operators may do this

- name: a person registers as the gateway
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: corp, subject: sam, groups: [support]}
    operation: RegisterAgent
    action: RegisterAgent
  decision: deny
  reason: only an agent may do this, and not a person

- name: an operator reports records as the gateway
  input:
    direction: inbound
    caller_spiffe_id: spiffe://example.org/agent/gateway
    caller_trust_domain: example.org
    resource_trust_domain: example.org
    user: {issuer: corp, subject: olga, groups: [operators]}
    operation: ReportRecords
    action: ReportRecords
  decision: deny
  reason: only an agent may do this, and not a person

- name: a foreign orchestrator
  input:
    direction: inbound
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
    operation: RegisterAgent
    action: RegisterAgent
  decision: deny
  reason: the hub serves only its own trust domain

- name: no input
  input: {}
  decision: deny
  reason: the hub serves only its own trust domain
