# The hub, on SQLite.
role: hub
name: hub
trustDomain: example.org
image: registry.example.org/weave:0.1.0
spire: {className: spire-spire}
config:
  hub_server: {operators: ["spiffe://example.org/user/*"]}
  authorization:
    rules:
      - callers: ["spiffe://example.org/user/*"]
      - callers: ["spiffe://example.org/agent/*"]
        operations: [RegisterAgent, Heartbeat, LeaveHub, DiscoverAgents, WatchStanding, ReportRecords]
