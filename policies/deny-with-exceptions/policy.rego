# Calls within one trust domain pass, but suspended callers are shut out and restricted actions are for a few.
#
# `allow` requires every field that `deny` reads, because a rule about a missing field does not fire.
package weave.authz

default allow := false

allow if {
	input.caller_trust_domain == input.resource_trust_domain
	is_string(input.caller_spiffe_id)
	is_string(input.action)
}

deny contains "the caller is suspended" if input.caller_spiffe_id in listed(data.suspended)

deny contains "this action is restricted" if {
	some name, exceptions in data.restricted
	restricts(name)
	caller := input.caller_spiffe_id
	not caller in listed(exceptions)
}

restricts(name) if plain(name) == plain(input.action)

restricts(name) if trim_suffix(plain(name), "s") == trim_suffix(plain(input.operation), "s")

restricts(name) if [plain(name), input.operation] == ["sendmessage", "SendStreamingMessage"]

# A name holds in any case, and with or without `-` and `_`.
plain(name) := replace(replace(lower(name), "-", ""), "_", "")

reason := "no restriction applies" if allow

deny_reason := "only calls within one trust domain are allowed"

# One ID may stand for a list of one.
listed(ids) := ids if is_array(ids)

listed(ids) := [ids] if not is_array(ids)

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains sprintf("`%s` is unknown: the keys are `suspended` and `restricted`", [key]) if {
	some key in input.data_keys
	not key in {"suspended", "restricted"}
}

# OPA cannot list the keys of its data, so there a missing key may be a misspelled one.
are_keys_checked if count(input.data_keys) > 0

data_errors contains "`suspended` is missing; for none, write `suspended: []`" if {
	not are_keys_checked
	not data.suspended
}

data_errors contains "`restricted` is missing; for none, write `restricted: {}`" if {
	not are_keys_checked
	not data.restricted
}

data_errors contains sprintf("`suspended` must list whole SPIFFE IDs, not %v", [id]) if {
	some id in listed(data.suspended)
	not is_id(id)
}

data_errors contains "`restricted` must map each action to a list of callers" if {
	restricted := data.restricted
	not is_object(restricted)
}

data_errors contains sprintf("`restricted` must name one capability, or an operation such as CancelTask, not %v", [name]) if {
	is_object(data.restricted)
	some name, _ in data.restricted
	regex.match(`^$|[\s*,;|/]`, name)
}

data_errors contains sprintf("`restricted.%s` must list whole SPIFFE IDs, not %v", [name, id]) if {
	is_object(data.restricted)
	some name, exceptions in data.restricted
	some id in listed(exceptions)
	not is_id(id)
}

# The agent holds these against its own trust domain, peers and capabilities.
data_names.denied_ids contains id if some id in listed(data.suspended)

data_names.denied_actions contains name if some name, _ in data.restricted

data_names.allowed_ids contains id if some id in listed(data.restricted[_])

is_id(value) if {
	is_string(value)
	regex.match(`^spiffe://[a-z0-9._-]+(/[A-Za-z0-9._-]+)+$`, value)
}
