# Calls within one trust domain, and the models and MCP tools that data.yaml lists.
package weave.authz

default allow := false

allow if {
	input.caller_trust_domain == input.resource_trust_domain
	input.caller_trust_domain != ""
}

allow if {
	input.direction == "outbound"
	input.operation == "CallModel"
	input.action in data.models
}

tools := data.tools[trim_prefix(input.callee_spiffe_id, "spiffe://external.invalid/tools/")]

allow if {
	input.direction == "outbound"
	input.operation == "ListTools"
	tools
}

allow if {
	input.direction == "outbound"
	input.operation == "CallTool"
	input.action in tools
}

reason := "the call is at home, or to a listed model or tool" if allow

deny_reason := "the call is neither at home nor to a listed model or tool"
