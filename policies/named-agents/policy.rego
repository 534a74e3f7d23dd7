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
