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
