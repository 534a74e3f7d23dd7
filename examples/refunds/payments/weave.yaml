agent: {name: payments, trust_domain: example.org}
authorization:
  policy_files: [policy.rego]
  data_files: [orders.json]
tasks:
  operators: ["spiffe://example.org/user/developer"]
  payload_readers: ["spiffe://example.org/user/developer"]
