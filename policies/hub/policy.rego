# The hub's own policy: workloads of its trust domain join it and find each other, and operators steer.
#
# An operator must also fit `hub_server.operators` in the hub's config.
package weave.authz

default allow := false

for_members := {"RegisterAgent", "Heartbeat", "LeaveHub", "DiscoverAgents", "WatchStanding", "ReportRecords", "GetHealth"}

for_operators := {"SetStanding", "ListEdges", "ListRuns", "GetRun", "ListDecisions", "WatchHub", "GetLogs"}

is_member if {
	input.direction == "inbound"
	input.caller_trust_domain == input.resource_trust_domain
}

is_operator if {
	input.direction == "inbound"
	input.caller_spiffe_id in data.operators
}

# Discovery asks once for each agent, with the action ShowAgent. Only operators find an unlisted one.
is_unlisted if input.arguments.agent in data.unlisted

allow if {
	is_member
	input.action in for_members
}

allow if {
	is_member
	input.operation == "DiscoverAgents"
	input.action == "ShowAgent"
	is_string(input.arguments.agent)
	not is_unlisted
}

allow if {
	is_operator
	input.operation in (for_members | for_operators)
}

reason := "the caller is an operator" if {
	allow
	is_operator
} else := "the caller is of the hub's trust domain" if allow

deny_reason := "only operators may do this" if {
	is_member
} else := "the hub serves only its own trust domain"
