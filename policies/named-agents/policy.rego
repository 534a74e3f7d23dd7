# A call needs a grant in data.yaml for its caller, its callee and its action.
#
# Names come from verified IDs. An agent of another trust domain is known by its whole ID,
# unless `peers` gives it a name.
package weave.authz

default allow := false

actions := data.grants[input.source_agent.name][input.target_agent.name]

allow if input.action in actions

allow if "*" in actions

reason := "the caller holds a grant for this action" if allow

default deny_reason := "the caller holds no grant for this agent"

deny_reason := "the caller's grant does not cover this action" if actions

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains "`grants` must map each caller to its callees" if not has_grants

has_grants if is_object(data.grants)

data_errors contains sprintf("`grants.%s` must map each callee to a list of actions", [caller]) if {
	has_grants
	some caller, callees in data.grants
	not is_table(callees)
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
