# An agent whose replicas share PostgreSQL, in a fleet with a hub and a partner.
name: worker
trustDomain: example.org
image: registry.example.org/worker:1.0.0
spire: {className: spire-spire, federatesWith: [partner.example]}
postgres:
  url: postgres://worker@db.data.svc/worker?sslmode=verify-full&sslrootcert=/etc/database/ca.crt
  passwordSecret: {name: worker-database}
volumes:
  - {name: database-ca, configMap: {name: database-ca}}
volumeMounts:
  - {name: database-ca, mountPath: /etc/database, readOnly: true}
autoscaling: {enabled: true}
service: {type: LoadBalancer}
networkPolicy:
  callers:
    - podSelector:
        matchLabels: {app.kubernetes.io/part-of: weave}
    - ipBlock: {cidr: 203.0.113.0/24}
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: data}
      ports: [{port: 5432}]
config:
  server: {public_url: "https://worker.example.org:8443"}
  hub: {address: "hub:8443"}
  authorization:
    rules:
      - callers: ["spiffe://example.org/agent/*", "spiffe://partner.example/agent/buyer"]
