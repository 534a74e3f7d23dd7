# Who may set standing and read call records: SPIFFE IDs, and groups or people that sign in at a gateway.
operators:
  - spiffe://example.org/user/ada
  - group:corp/operators
# Agents that only operators can discover.
unlisted:
  - spiffe://example.org/agent/payroll
