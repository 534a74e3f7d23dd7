# Who may set standing and read call records.
operators:
  - spiffe://example.org/user/ada
# Agents that only operators can discover.
unlisted:
  - spiffe://example.org/agent/payroll
