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

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains "`federation.home` must be a trust domain, such as example.org" if not has_home

has_home if is_domain(home)

data_errors contains sprintf("`federation.%s` is unknown: the keys are `home` and `partners`", [key]) if {
	is_object(data.federation)
	some key, _ in data.federation
	not key in {"home", "partners"}
}

data_errors contains "`federation.partners` must map each trust domain to its terms" if {
	table := partners
	not is_object(table)
}

data_errors contains sprintf("the partner %s must be a trust domain, with the lists `may_call` and `offers`", [domain]) if {
	is_object(partners)
	some domain, terms in partners
	not is_partner(domain, terms)
}

is_partner(domain, terms) if {
	is_domain(domain)
	is_object(terms)
	every key, names in terms {
		key in {"may_call", "offers"}
		is_names(names)
	}
}

is_domain(value) if {
	is_string(value)
	regex.match(`^[a-z0-9._-]+$`, value)
}

is_names(value) if {
	is_array(value)
	every name in value {
		is_string(name)
	}
}
