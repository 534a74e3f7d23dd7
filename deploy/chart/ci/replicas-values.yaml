# An agent whose replicas share PostgreSQL, in a fleet with a hub and a partner.
name: worker
trustDomain: example.org
image: registry.example.org/worker:1.0.0
spire: {className: spire-spire, federatesWith: [partner.example]}
postgres:
  url: postgres://worker@db.data.svc/worker?sslmode=verify-full
  passwordSecret: {name: worker-database}
autoscaling: {enabled: true}
networkPolicy:
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: data}
      ports: [{port: 5432}]
config:
  hub: {address: "hub:8443"}
  authorization:
    rules:
      - callers: ["spiffe://example.org/agent/*", "spiffe://partner.example/agent/buyer"]
