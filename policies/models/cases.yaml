- name: a call at home
  input: {caller_trust_domain: example.org, resource_trust_domain: example.org}
  decision: allow
  reason: the call is at home, or to a listed model or tool

- name: a listed model
  input: {direction: outbound, operation: CallModel, action: openai/gpt-4o-mini, callee_spiffe_id: "spiffe://external.invalid/model/openai"}
  decision: allow
  reason: the call is at home, or to a listed model or tool

- name: another model
  input: {direction: outbound, operation: CallModel, action: openai/o4-mini, callee_spiffe_id: "spiffe://external.invalid/model/openai"}
  decision: deny
  reason: the call is neither at home nor to a listed model or tool

- name: listing a listed server
  input: {direction: outbound, operation: ListTools, action: ListTools, callee_spiffe_id: "spiffe://external.invalid/tools/notes"}
  decision: allow
  reason: the call is at home, or to a listed model or tool

- name: listing another server
  input: {direction: outbound, operation: ListTools, action: ListTools, callee_spiffe_id: "spiffe://external.invalid/tools/shell"}
  decision: deny
  reason: the call is neither at home nor to a listed model or tool

- name: a listed tool
  input: {direction: outbound, operation: CallTool, action: read, callee_spiffe_id: "spiffe://external.invalid/tools/notes"}
  decision: allow
  reason: the call is at home, or to a listed model or tool

- name: another tool
  input: {direction: outbound, operation: CallTool, action: burn, callee_spiffe_id: "spiffe://external.invalid/tools/notes"}
  decision: deny
  reason: the call is neither at home nor to a listed model or tool

- name: a foreign orchestrator
  input:
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    caller_trust_domain: partner.example
    resource_trust_domain: example.org
  decision: deny
  reason: the call is neither at home nor to a listed model or tool

- name: no input
  input: {}
  decision: deny
  reason: the call is neither at home nor to a listed model or tool
