# The worker and the gateway join the hub. The client operates it, and so do people in the group `operators`.
# policies/hub has a policy for a real fleet.
package weave.authz

default allow := false

allow if {
	input.user == null
	input.source_agent.name in {"worker", "gateway"}
	input.operation in {"RegisterAgent", "Heartbeat", "LeaveHub", "DiscoverAgents", "WatchStanding", "ReportRecords"}
}

allow if {
	input.user == null
	input.source_agent.name == "client"
}

# A call for a person has that person's rights, and none of the gateway's.
allow if {
	input.user.issuer == "corp"
	"operators" in input.user.groups
	input.operation in {
		"DiscoverAgents", "WatchStanding", "SetStanding",
		"ListEdges", "ListRuns", "GetRun", "ListDecisions", "WatchHub",
	}
}
