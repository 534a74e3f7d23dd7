agent:
  name: worker
  trust_domain: example.org
authorization:
  policy_files: [policy.rego]
  audit: {destination: "file:audit.jsonl"}
server: {host: 127.0.0.1, port: 0}
tasks: {store: memory}
