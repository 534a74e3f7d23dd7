# The first two cases pass. Each later one changes one thing about them.
- name: a requester with the least trust that will do
  input: &requester
    action: delegate
    resource: llm://responses
    capabilities: [delegate]
    trust: 45
    context: {role: requester}
  decision: allow
  reason: the requester meets every guardrail

- name: an executor with the least trust that will do
  input: &executor
    action: openai_infer
    resource: llm://responses
    capabilities: [openai_infer]
    trust: 55
    context: &context
      role: executor
      model: gemini-1.5-pro
      data_classification: internal
      region: US
      pii_detected: false
      estimated_cost_cents: 15
      daily_budget_remaining_cents: 500
  decision: allow
  reason: the executor meets every guardrail

- name: another listed model, class and region
  input:
    <<: *executor
    context:
      <<: *context
      model: gpt-4o-mini
      data_classification: public
      region: EU
  decision: allow
  reason: the executor meets every guardrail

- name: the last listed model and class
  input: {<<: *executor, context: {<<: *context, model: o4-mini, data_classification: deidentified}}
  decision: allow
  reason: the executor meets every guardrail

- name: a cost that uses up the budget
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: 500}}
  decision: allow
  reason: the executor meets every guardrail

- name: free work on a spent budget
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: 0, daily_budget_remaining_cents: 0}}
  decision: allow
  reason: the executor meets every guardrail

- name: an unknown role
  input: {<<: *requester, context: {role: admin}}
  decision: deny
  reason: the role must be requester or executor

- name: the requester has the other action
  input: {<<: *requester, action: openai_infer}
  decision: deny
  reason: the requester's action must be delegate

- name: the requester names another resource
  input: {<<: *requester, resource: "db://finance"}
  decision: deny
  reason: the resource must be llm://responses

- name: the requester may only infer
  input: {<<: *requester, capabilities: [openai_infer]}
  decision: deny
  reason: the requester lacks the capability delegate

- name: the requester is trusted too little
  input: {<<: *requester, trust: 44}
  decision: deny
  reason: the requester needs a trust score of at least 45

- name: the executor has the other action
  input: {<<: *executor, action: delegate}
  decision: deny
  reason: the executor's action must be openai_infer

- name: the executor names another resource
  input: {<<: *executor, resource: "db://finance"}
  decision: deny
  reason: the resource must be llm://responses

- name: the executor may only delegate
  input: {<<: *executor, capabilities: [delegate]}
  decision: deny
  reason: the executor lacks the capability openai_infer

- name: the executor is trusted too little
  input: {<<: *executor, trust: 54}
  decision: deny
  reason: the executor needs a trust score of at least 55

- name: no trust score
  input: {<<: *requester, trust: null}
  decision: deny
  reason: the requester needs a trust score of at least 45

- name: a trust score as text
  input: {<<: *requester, trust: "99"}
  decision: deny
  reason: the requester needs a trust score of at least 45

- name: a foreign orchestrator, which was granted nothing
  input: {<<: *requester, caller_spiffe_id: spiffe://partner.example/agent/orchestrator, capabilities: []}
  decision: deny
  reason: the requester lacks the capability delegate

- name: an unlisted model
  input: {<<: *executor, context: {<<: *context, model: gpt-2}}
  decision: deny
  reason: the model is not allowed

- name: no model
  input:
    <<: *executor
    context:
      role: executor
      data_classification: internal
      region: US
      pii_detected: false
      estimated_cost_cents: 15
      daily_budget_remaining_cents: 500
  decision: deny
  reason: the model is not allowed

- name: an unlisted data classification
  input: {<<: *executor, context: {<<: *context, data_classification: restricted}}
  decision: deny
  reason: the data classification is not allowed

- name: no data classification
  input:
    <<: *executor
    context:
      role: executor
      model: gemini-1.5-pro
      region: US
      pii_detected: false
      estimated_cost_cents: 15
      daily_budget_remaining_cents: 500
  decision: deny
  reason: the data classification is not allowed

- name: an unlisted region
  input: {<<: *executor, context: {<<: *context, region: APAC}}
  decision: deny
  reason: the region is not allowed

- name: no region
  input:
    <<: *executor
    context:
      role: executor
      model: gemini-1.5-pro
      data_classification: internal
      pii_detected: false
      estimated_cost_cents: 15
      daily_budget_remaining_cents: 500
  decision: deny
  reason: the region is not allowed

- name: PII
  input: {<<: *executor, context: {<<: *context, pii_detected: true}}
  decision: deny
  reason: the input must be known to hold no PII

- name: a null PII flag
  input: {<<: *executor, context: {<<: *context, pii_detected: null}}
  decision: deny
  reason: the input must be known to hold no PII

- name: a PII flag as text
  input: {<<: *executor, context: {<<: *context, pii_detected: "false"}}
  decision: deny
  reason: the input must be known to hold no PII

- name: no PII flag
  input:
    <<: *executor
    context:
      role: executor
      model: gemini-1.5-pro
      data_classification: internal
      region: US
      estimated_cost_cents: 15
      daily_budget_remaining_cents: 500
  decision: deny
  reason: the input must be known to hold no PII

- name: a cent over the budget
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: 501}}
  decision: deny
  reason: the estimated cost is over the remaining budget

- name: a negative cost
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: -1}}
  decision: deny
  reason: the estimated cost must be a number of cents, zero or more

- name: a null cost
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: null}}
  decision: deny
  reason: the estimated cost must be a number of cents, zero or more

- name: a cost as text
  input: {<<: *executor, context: {<<: *context, estimated_cost_cents: "15"}}
  decision: deny
  reason: the estimated cost must be a number of cents, zero or more

- name: no cost
  input:
    <<: *executor
    context:
      role: executor
      model: gemini-1.5-pro
      data_classification: internal
      region: US
      pii_detected: false
      daily_budget_remaining_cents: 500
  decision: deny
  reason: the estimated cost must be a number of cents, zero or more

- name: both amounts null
  input:
    <<: *executor
    context:
      <<: *context
      estimated_cost_cents: null
      daily_budget_remaining_cents: null
  decision: deny
  reason: the estimated cost must be a number of cents, zero or more

- name: a null budget
  input: {<<: *executor, context: {<<: *context, daily_budget_remaining_cents: null}}
  decision: deny
  reason: the remaining budget must be a number of cents

- name: a budget as text
  input: {<<: *executor, context: {<<: *context, daily_budget_remaining_cents: "500"}}
  decision: deny
  reason: the remaining budget must be a number of cents

- name: no budget
  input:
    <<: *executor
    context:
      role: executor
      model: gemini-1.5-pro
      data_classification: internal
      region: US
      pii_detected: false
      estimated_cost_cents: 15
  decision: deny
  reason: the remaining budget must be a number of cents

- name: no input
  input: {}
  decision: deny
  reason: the role must be requester or executor
