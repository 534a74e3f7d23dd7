# caller -> callee -> actions. An action is a capability, or an operation such as ListTasks. "*" is every action.
grants:
  orchestrator:
    planner: ["*"]
    worker: [search, summarize]
  planner:
    worker: [search]
