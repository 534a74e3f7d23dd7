# For the worker, the client and the gateway. The hub's own policy decides what each may ask of it.
package weave.authz

default allow := false

allow if {
	input.source_agent.name == "client"
	input.target_agent.name == "worker"
	input.action in {"echo", "add", "count"}
}

allow if {
	input.user.issuer == "corp"
	input.target_agent.name == "worker"
	input.action in {"echo", "add", "count", "ListApprovals", "DecideApproval"}
}

# The gateway may not know what a task was started for. The worker does, and decides.
allow if {
	input.direction == "outbound"
	input.user.issuer == "corp"
	input.target_agent.name == "worker"
	input.action in {"GetTask", "SubscribeToTask", "CancelTask", "SendMessage", "SendStreamingMessage"}
}

allow if input.target_agent.name == "hub"

deny_reason := "callers may only echo, add and count"
