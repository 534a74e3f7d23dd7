agent: {name: client, trust_domain: example.org, data_dir: /var/lib/weave}
authorization: {policy_files: [policy.rego]}
hub: {address: "hub:8443"}
