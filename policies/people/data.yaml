people:
  # What the people of each group may use.
  grants:
    group:corp/support: [search, refund]
    group:corp/finance: [search]
  # For each action, who must approve a call whose `amount` is over the limit, and how many of them.
  approvals:
    refund: {over: 1000, approvers: ["group:corp/finance"], quorum: 2}
