- name: support refunds a small amount
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: sam, groups: [support]}
    data: {amount: 1000}
  decision: allow
  reason: the caller may use this action

- name: a large refund waits for two people in finance
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: sam, groups: [support]}
    data: {amount: 1001}
  decision: allow
  reason: the caller may use this action
  demands:
    - {approvers: ["group:corp/finance"], quorum: 2}

- name: so does an amount that is no number
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: sam, groups: [support]}
    data: {amount: "5"}
  decision: allow
  reason: the caller may use this action
  demands:
    - {approvers: ["group:corp/finance"], quorum: 2}

- name: so does a large refund that an agent asks for by itself
  call:
    caller: "spiffe://example.org/agent/orchestrator"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    data: {amount: 5000}
  decision: allow
  reason: the caller may use this action
  demands:
    - {approvers: ["group:corp/finance"], quorum: 2}

- name: the caller does not ask for approval as well
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: sam, groups: [support]}
    data: {amount: 5000}
    direction: outbound
  decision: allow
  reason: the caller may use this action

- name: a task that waits can be read
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: sam, groups: [support]}
    data: {amount: 5000}
    operation: GetTask
  decision: allow
  reason: the caller may use this action

- name: finance decides
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: fay, groups: [finance]}
    operation: DecideApproval
  decision: allow
  reason: the caller may use this action

- name: finance asks for a refund
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: refund
    user: {issuer: corp, subject: fay, groups: [finance]}
    data: {amount: 5000}
  decision: deny
  reason: none of the person's groups may use this action

- name: a group of the same name at another issuer
  call:
    caller: "spiffe://example.org/agent/gateway"
    callee: "spiffe://example.org/agent/refunds"
    action: search
    user: {issuer: partner, subject: sam, groups: [support]}
  decision: deny
  reason: none of the person's groups may use this action

- name: a listed agent acts for support at an outside service
  call:
    caller: "spiffe://example.org/agent/refunds"
    callee: "spiffe://example.org/agent/gateway"
    operation: ExchangeToken
    action: calendar
    user: {issuer: corp, subject: sam, groups: [support]}
  decision: allow
  reason: the caller may use this action

- name: another agent on the way does not
  call:
    caller: "spiffe://example.org/agent/orchestrator"
    callee: "spiffe://example.org/agent/gateway"
    operation: ExchangeToken
    action: calendar
    user: {issuer: corp, subject: sam, groups: [support]}
  decision: deny
  reason: this agent may not act for this person at that service

- name: nor does it act there for finance
  call:
    caller: "spiffe://example.org/agent/refunds"
    callee: "spiffe://example.org/agent/gateway"
    operation: ExchangeToken
    action: calendar
    user: {issuer: corp, subject: sam, groups: [finance]}
  decision: deny
  reason: this agent may not act for this person at that service

- name: a grant of a capability is none of an audience with its name
  call:
    caller: "spiffe://example.org/agent/refunds"
    callee: "spiffe://example.org/agent/gateway"
    operation: ExchangeToken
    action: search
    user: {issuer: corp, subject: sam, groups: [support]}
  decision: deny
  reason: this agent may not act for this person at that service

- name: a person lists their tasks
  input: {caller_trust_domain: a, resource_trust_domain: a, user: {issuer: corp, groups: []}, action: ListTasks}
  decision: allow
  reason: the caller may use this action

- name: a gateway that has restarted leaves a task's read to the agent
  input:
    caller_trust_domain: a
    resource_trust_domain: a
    user: {issuer: corp, groups: []}
    direction: outbound
    operation: GetTask
    action: GetTask
  decision: allow
  reason: the caller may use this action

- name: an agent does not run a message that names no skill for just anyone
  input:
    caller_trust_domain: a
    resource_trust_domain: a
    user: {issuer: corp, groups: []}
    direction: inbound
    operation: SendMessage
    action: SendMessage
  decision: deny
  reason: none of the person's groups may use this action

- name: an agent at home
  input: {caller_trust_domain: example.org, resource_trust_domain: example.org, user: null, action: search}
  decision: allow
  reason: the caller may use this action

- name: a foreign orchestrator
  input:
    caller_spiffe_id: "spiffe://partner.example/agent/orchestrator"
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
    user: null
    action: search
  decision: deny
  reason: the caller and the callee are not in one trust domain

- name: no input
  input: {}
  decision: deny
  reason: the caller and the callee are not in one trust domain
