# Work is done only on someone's behalf, and the rights that count are the origin's, never the relay's.
# A caller can always drop its chain and act as itself, so a call without one is refused.
package weave.authz

settings := data.on_behalf

default allow := false

allow if {
	relayed
	relays_listed
	origin_proven
	origin_entitled
}

# Approvers speak for themselves.
allow if approving

approving if {
	input.operation in {"ListApprovals", "DecideApproval"}
	input.caller_spiffe_id in settings.approvers
}

origin := input.chain[0]

relayed if origin != input.caller_spiffe_id

relays_listed if {
	input.caller_spiffe_id in settings.relays
	every relay in array.slice(input.chain, 1, count(input.chain)) {
		relay in settings.relays
	}
}

# An origin that signed nothing is known only by the word of the first agent that it called.
origin_proven if input.chain_attested_by == null

origin_proven if input.chain_attested_by in settings.attesters

origin_entitled if input.action in settings.origins[origin]

reason := "the caller is a listed approver" if {
	approving
} else := "the origin may use this action" if {
	allow
} else := "a call must be made on another's behalf" if {
	not relayed
} else := "the call came through an agent that is not a listed relay" if {
	not relays_listed
} else := "the agent that vouches for the origin is not a listed attester" if {
	not origin_proven
} else := "the origin may not use this action"

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains "`on_behalf.origins` must map each whole SPIFFE ID to a list of actions" if not has_origins

has_origins if {
	is_object(settings.origins)
	every id, names in settings.origins {
		is_id(id)
		is_names(names)
	}
}

data_errors contains sprintf("`on_behalf.%s` is none of `origins`, `relays`, `attesters` and `approvers`", [key]) if {
	is_object(settings)
	some key, _ in settings
	not key in {"origins", "relays", "attesters", "approvers"}
}

data_errors contains sprintf("`on_behalf.%s` must be a list of whole SPIFFE IDs", [key]) if {
	some key in ["relays", "attesters", "approvers"]
	ids := settings[key]
	not is_ids(ids)
}

is_ids(value) if {
	is_array(value)
	every id in value {
		is_id(id)
	}
}

is_id(value) if {
	is_string(value)
	regex.match(`^spiffe://[a-z0-9._-]+(/[A-Za-z0-9._-]+)+$`, value)
}

is_names(value) if {
	is_array(value)
	every name in value {
		is_string(name)
	}
}
