# Any workload may call any other in the same trust domain.
package weave.authz

default allow := false

allow if input.caller_trust_domain == input.resource_trust_domain

reason := "both agents are in one trust domain" if allow

deny_reason := "only calls within one trust domain are allowed"
