people:
  # What the people of each group may use.
  grants:
    group:corp/support: [search, refund]
    group:corp/finance: [search]
  # For each action, who must approve a call whose `amount` is over the limit, and how many of them.
  approvals:
    refund: {over: 1000, approvers: ["group:corp/finance"], quorum: 2}
  # For each outside service, which agents may get a person's token for it, and of which groups.
  audiences:
    calendar: {agents: ["spiffe://example.org/agent/refunds"], groups: ["group:corp/support"]}
