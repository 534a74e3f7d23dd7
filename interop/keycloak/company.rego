# For every agent of the tests with Keycloak. Support may ask for a refund, and a large one takes two of finance.
package weave.authz

default allow := false

# Agents join the hub, which itself tells operators from others.
allow if input.target_agent.name == "hub"

# Anybody who has signed in may look for requests and try to answer one, so that only the demand keeps them out.
allow if {
	input.user.issuer == "corp"
	input.operation in {"ListApprovals", "DecideApproval"}
}

allow if {
	input.user.issuer == "corp"
	"support" in input.user.groups
	input.operation != "ExchangeToken"
}

allow if {
	input.operation == "ExchangeToken"
	input.action == "calendar"
	input.source_agent.name == "assistant"
	"support" in input.user.groups
}

deny if reason

reason := "orders are never deleted" if input.action == "delete_order"

require_approval contains {"approvers": ["group:corp/finance"]} if input.action == "cancel_order"

require_approval contains {"approvers": ["group:corp/finance"], "quorum": 2, "title": "A large refund"} if {
	input.direction == "inbound"
	input.action == "refund"
	not is_small
}

is_small if input.arguments.cents <= 100000
