package worker

default allow := false

allow if {
	input.source_agent.name == "planner"
	input.action in {"add", "echo"}
}

reason := "the planner may add and echo" if allow

deny_reason := "the planner may only add and echo" if not allow
