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
