# Calls within the home domain pass. A call to or from a partner needs its action listed in data.yaml.
package weave.authz

default allow := false

home := data.federation.home

partners := data.federation.partners

ground := "both agents are in the home domain" if {
	input.caller_trust_domain == home
	input.resource_trust_domain == home
} else := "the partner may use this action" if {
	input.resource_trust_domain == home
	input.action in partners[input.caller_trust_domain].may_call
} else := "the partner offers this action" if {
	input.caller_trust_domain == home
	input.action in partners[input.resource_trust_domain].offers
}

allow if ground

reason := ground

deny_reason := "no federation agreement covers this call"
