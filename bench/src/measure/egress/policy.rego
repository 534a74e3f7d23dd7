# What the measured sidecar runs under: a list of models and tools, and limits on the chain and on the arguments.
package weave.authz

default allow := false

allow if input.direction == "inbound"

allow if {
	input.operation in {"CallModel", "CallTool", "ListTools"}
	input.action in {"inhouse/small", "inhouse/priced", "read_order", "ListTools"}
	count(input.chain) < 4
}

deny contains "the answer may be too long" if input.arguments.max_tokens > 4096

deny contains "that order is closed" if input.arguments.order == "closed"
