agent: {name: worker, trust_domain: example.org, data_dir: /var/lib/weave}
authorization: {policy_files: [policy.rego]}
server: {public_url: "https://worker:8443"}
hub: {address: "hub:8443"}
people: {gateways: ["spiffe://example.org/agent/gateway"]}
