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

deny contains "the caller is suspended" if input.caller_spiffe_id in data.suspended

deny contains "this action is restricted" if {
	exceptions := data.restricted[input.action]
	caller := input.caller_spiffe_id
	not caller in exceptions
}

reason := "no restriction applies" if allow

deny_reason := "only calls within one trust domain are allowed"
