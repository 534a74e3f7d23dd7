- name: a granted action
  input: {source_agent: {name: planner}, target_agent: {name: worker}, action: search}
  decision: allow
  reason: the caller holds a grant for this action

- name: a grant of every action
  input: {source_agent: {name: orchestrator}, target_agent: {name: planner}, action: plan}
  decision: allow
  reason: the caller holds a grant for this action

- name: an action granted to another caller
  input: {source_agent: {name: planner}, target_agent: {name: worker}, action: summarize}
  decision: deny
  reason: the caller's grant does not cover this action

- name: a grant does not work backwards
  input: {source_agent: {name: worker}, target_agent: {name: planner}, action: search}
  decision: deny
  reason: the caller holds no grant for this agent

- name: a foreign orchestrator
  input:
    caller_spiffe_id: spiffe://partner.example/agent/orchestrator
    source_agent: {name: "spiffe://partner.example/agent/orchestrator"}
    target_agent: {name: worker}
    action: search
  decision: deny
  reason: the caller holds no grant for this agent

- name: no input
  input: {}
  decision: deny
  reason: the caller holds no grant for this agent
