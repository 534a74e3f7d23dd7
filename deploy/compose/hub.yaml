agent: {name: hub, trust_domain: example.org, data_dir: /var/lib/weave}
authorization: {policy_files: [hub.rego]}
hub_server: {operators: ["spiffe://example.org/agent/client", "group:corp/operators"]}
people: {gateways: ["spiffe://example.org/agent/gateway"]}
