agent: {name: gateway, trust_domain: example.org, data_dir: /var/lib/weave}
authorization: {policy_files: [policy.rego]}
server: {public_url: "https://gateway:8443"}
hub: {address: "hub:8443"}
gateway:
  listen: 0.0.0.0:8444
  # Compose publishes the port on loopback only. For other machines, put a proxy with TLS before it and give its URL.
  public_url: http://127.0.0.1:8444
  tls_ends_before: true
  issuers:
    # Put your own provider here.
    corp: {url: "https://login.example.org/realms/corp", audience: weave, client_id: weave-console}
  console: {operators: ["group:corp/operators"]}
