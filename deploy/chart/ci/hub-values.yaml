# The hub, on SQLite.
role: hub
name: hub
trustDomain: example.org
image: registry.example.org/weave:0.1.0
spire: {className: spire-spire}
config:
  hub_server: {operators: ["spiffe://example.org/user/*", "group:corp/operators"]}
  people: {gateways: ["spiffe://example.org/agent/gateway"]}
  authorization:
    rules:
      - callers: ["spiffe://example.org/user/*"]
      - callers: ["spiffe://example.org/agent/*"]
        operations: [RegisterAgent, Heartbeat, LeaveHub, DiscoverAgents, WatchStanding, ReportRecords]
      # For the people at the gateway's console. The hub serves these only to `operators`.
      - callers: ["spiffe://example.org/agent/gateway"]
        operations: [SetStanding, ListEdges, ListRuns, GetRun, ListDecisions, WatchHub]
