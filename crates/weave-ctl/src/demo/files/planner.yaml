agent:
  name: planner
  trust_domain: example.org
authorization:
  policy_files: [policy.rego]
  audit: {destination: "file:audit.jsonl"}
peers:
  worker: {spiffe_id: "spiffe://example.org/agent/worker", address: "WORKER_ADDRESS"}
