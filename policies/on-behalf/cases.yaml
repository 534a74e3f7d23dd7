- name: an origin that signed for itself
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/user/alice"]
    chain_attested_by: null
    action: deploy
  decision: allow
  reason: the origin may use this action

- name: a plain client, vouched for by the gateway, through two relays
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/user/alice", "spiffe://example.org/agent/gateway"]
    chain_attested_by: "spiffe://example.org/agent/gateway"
    action: deploy
  decision: allow
  reason: the origin may use this action

- name: the relay has the right and the origin lacks it
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/user/bob"]
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: the origin may not use this action

- name: a caller with the right acts as itself
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: []
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: a call must be made on another's behalf

- name: a caller is its own origin
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/agent/orchestrator", "spiffe://example.org/agent/gateway"]
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: a call must be made on another's behalf

- name: a relay that is no attester vouches for the origin
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/user/alice"]
    chain_attested_by: "spiffe://example.org/agent/orchestrator"
    action: deploy
  decision: deny
  reason: the agent that vouches for the origin is not a listed attester

- name: an unlisted agent in the middle
  input:
    caller_spiffe_id: "spiffe://example.org/agent/orchestrator"
    chain: ["spiffe://example.org/user/alice", "spiffe://example.org/agent/intern"]
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: the call came through an agent that is not a listed relay

- name: a foreign orchestrator as the relay
  input:
    caller_spiffe_id: "spiffe://partner.example/agent/orchestrator"
    chain: ["spiffe://example.org/user/alice"]
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: the call came through an agent that is not a listed relay

- name: a foreign orchestrator as the origin
  input:
    caller_spiffe_id: "spiffe://example.org/agent/gateway"
    chain: ["spiffe://partner.example/agent/orchestrator"]
    chain_attested_by: null
    action: deploy
  decision: deny
  reason: the origin may not use this action

- name: a listed approver decides
  input: {caller_spiffe_id: "spiffe://example.org/user/carol", chain: [], operation: DecideApproval, action: deploy}
  decision: allow
  reason: the caller is a listed approver

- name: a listed approver asks for work
  input: {caller_spiffe_id: "spiffe://example.org/user/carol", chain: [], operation: SendMessage, action: deploy}
  decision: deny
  reason: a call must be made on another's behalf

- name: someone else decides
  input: {caller_spiffe_id: "spiffe://example.org/user/bob", chain: [], operation: DecideApproval, action: deploy}
  decision: deny
  reason: a call must be made on another's behalf

- name: no input
  input: {}
  decision: deny
  reason: a call must be made on another's behalf
