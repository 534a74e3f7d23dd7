package planner

default allow := false

allow if {
	input.target_agent.name == "worker"
	not input.arguments.password
}

reason := "the planner may call the worker" if allow

deny_reason := "passwords must not leave this agent" if input.arguments.password
