agent:
  name: AGENT_NAME
  trust_domain: example.org
authorization:
  rules:
    - callers: ["spiffe://example.org/agent/triage"]
  audit: {destination: "file:audit.jsonl"}
handoff: {policy_files: [policy.rego]}
standing:
  spiffe://example.org/agent/triage: {capabilities: [delegate], trust: 60}
  spiffe://example.org/agent/summarizer: {capabilities: [openai_infer], trust: 70}
server: {host: 127.0.0.1, port: 0}
tasks: {store: memory}
