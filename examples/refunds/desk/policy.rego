package desk

allow if {
	input.direction == "inbound"
	input.caller_trust_domain == "example.org"
}

allow if {
	input.direction == "outbound"
	input.target_agent.name == "payments"
	input.action == "refund"
}

# We join the hub of `weave dev`, and tell it of our calls.
allow if {
	input.direction == "outbound"
	input.target_agent.name == "hub"
}
