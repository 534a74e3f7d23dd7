# The worker joins the hub, and the client operates it. policies/hub has a policy for a real fleet.
package weave.authz

default allow := false

allow if {
	input.source_agent.name == "worker"
	input.operation in {"RegisterAgent", "Heartbeat", "LeaveHub", "WatchStanding", "ReportRecords"}
}

allow if input.source_agent.name == "client"
