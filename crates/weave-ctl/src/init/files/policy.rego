# Every call that this agent takes or makes is denied unless a rule here allows it.
package weave.authz

default allow := false

# What workloads of our own trust domain may ask of us: capabilities, and operations that name none.
offered := {"greet", "invite", "ListTasks", "GetHealth"}

# What we may ask of others, such as {"archive": {"read"}, "spiffe://external.invalid/model/openai": {"openai/gpt-4o-mini"}}.
needed := {}

allow if {
	input.direction == "inbound"
	input.caller_trust_domain == input.resource_trust_domain
	input.action in offered
}

allow if {
	input.direction == "outbound"
	input.action in object.get(needed, input.target_agent.name, set())
}

# This card lists only what its reader may call. MCP clients and models are offered tools by it.
allow if {
	input.operation == "GetExtendedAgentCard"
	input.caller_trust_domain == input.resource_trust_domain
}

# We join the hub, find others there and tell it of our calls.
allow if {
	input.direction == "outbound"
	input.target_agent.name == "hub"
	input.operation in {"RegisterAgent", "Heartbeat", "LeaveHub", "DiscoverAgents", "ReportRecords"}
}

# People may list and decide approval requests. Each request also names who may decide it.
allow if {
	input.direction == "inbound"
	input.operation in {"ListApprovals", "DecideApproval"}
	startswith(input.caller_spiffe_id, "spiffe://@DOMAIN@/user/")
}

# So may people who have signed in at a gateway.
allow if {
	input.direction == "inbound"
	input.operation in {"ListApprovals", "DecideApproval"}
	input.user != null
}

# A large invitation waits until two people of finance have approved it. `dev` is the issuer of `weave dev`.
require_approval contains {"approvers": ["group:dev/finance"], "quorum": 2} if {
	input.action == "invite"
	input.arguments.seats > 4
}

# `weave logs` under `weave dev`. Elsewhere, list the reader under `observability.logging.readers` too.
allow if {
	input.direction == "inbound"
	input.operation == "GetLogs"
	input.caller_spiffe_id == "spiffe://@DOMAIN@/user/developer"
}

# `weave operator` under `weave dev`. Elsewhere, list the operator under `tasks.operators` too.
allow if {
	input.direction == "inbound"
	input.operation in {"ListAllTasks", "InspectTask", "ReadTaskPayloads", "CancelAnyTask", "RerunTask", "EraseTasks"}
	input.caller_spiffe_id == "spiffe://@DOMAIN@/user/developer"
}

# The same, less payloads and erasure, for the operator who signs in to the team console of `weave dev`.
allow if {
	input.direction == "inbound"
	input.operation in {"ListAllTasks", "InspectTask", "CancelAnyTask", "RerunTask"}
	input.user.issuer == "dev"
	"operators" in input.user.groups
}

deny_reason := "policy.rego does not allow this caller and action"
