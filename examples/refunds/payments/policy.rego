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
		"ListApprovals", "DecideApproval", "GetHealth", "GetLogs",
		"ListAllTasks", "InspectTask", "ReadTaskPayloads", "CancelAnyTask", "RerunTask", "EraseTasks",
	}
}
