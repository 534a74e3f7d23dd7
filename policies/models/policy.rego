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

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains sprintf("`%s` is unknown: the keys are `models` and `tools`", [key]) if {
	some key in input.data_keys
	not key in {"models", "tools"}
}

data_errors contains "`models` must be a list, such as [openai/gpt-4o-mini]" if {
	names := data.models
	not is_names(names)
}

data_errors contains "`tools` must map each MCP server to a list of its tools" if {
	servers := data.tools
	not is_table(servers)
}

is_table(value) if {
	is_object(value)
	every names in value {
		is_names(names)
	}
}

is_names(value) if {
	is_array(value)
	every name in value {
		is_string(name)
	}
}
