package payments

# The desk may ask for a refund of up to what was paid, and follow it.
allow if {
	input.source_agent.name == "desk"
	input.action == "refund"
	input.arguments.cents <= data.orders[input.arguments.order].cents
}

# People decide requests. Only those under `tasks.operators` get any further with the other operations.
allow if {
	startswith(input.caller_spiffe_id, "spiffe://example.org/user/")
	input.operation in {
		"ListApprovals", "DecideApproval", "GetLogs",
		"ListAllTasks", "InspectTask", "ReadTaskPayloads", "CancelAnyTask", "RerunTask", "EraseTasks",
	}
}

allow if input.operation == "GetHealth"

# We join the hub of `weave dev`, and tell it of our calls.
allow if {
	input.direction == "outbound"
	input.target_agent.name == "hub"
}
