# The hub's own policy: workloads of its trust domain join it and find each other, and operators steer.
#
# An operator must also fit `hub_server.operators` in the hub's config. A gateway that calls for a person has that
# person's rights, and none of its own.
package weave.authz

default allow := false

for_workloads := {"RegisterAgent", "Heartbeat", "LeaveHub", "ReportRecords"}

for_readers := {"DiscoverAgents", "WatchStanding", "GetHealth"}

for_operators := {"SetStanding", "ListEdges", "ListRuns", "GetRun", "ListDecisions", "WatchHub", "GetLogs"}

is_for_person if input.user != null

is_member if {
	input.direction == "inbound"
	input.caller_trust_domain == input.resource_trust_domain
	not is_for_person
}

# The names under which whoever asks may be listed.
names contains input.caller_spiffe_id if not is_for_person

names contains concat("", ["user:", input.user.issuer, "/", input.user.subject]) if is_for_person

names contains concat("", ["group:", input.user.issuer, "/", group]) if {
	is_for_person
	some group in input.user.groups
}

is_operator if {
	input.direction == "inbound"
	some name in listed(data.operators)
	name in names
}

# Discovery asks once for each agent, with the action ShowAgent. Only operators find an unlisted one.
is_unlisted if input.arguments.agent in listed(data.unlisted)

allow if {
	is_member
	input.action in (for_workloads | for_readers)
}

allow if {
	is_member
	input.operation == "DiscoverAgents"
	input.action == "ShowAgent"
	is_string(input.arguments.agent)
	not is_unlisted
}

allow if {
	is_operator
	input.operation in (for_readers | for_operators)
}

allow if {
	is_operator
	not is_for_person
	input.operation in for_workloads
}

reason := "the caller is an operator" if {
	allow
	is_operator
} else := "the caller is of the hub's trust domain" if allow

deny_reason := "only an agent may do this, and not a person" if {
	is_for_person
	input.operation in for_workloads
} else := "only operators may do this" if {
	is_for_person
} else := "only operators may do this" if {
	is_member
} else := "the hub serves only its own trust domain"

# One ID may stand for a list of one.
listed(ids) := ids if is_array(ids)

listed(ids) := [ids] if not is_array(ids)

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains sprintf("`%s` is unknown: the keys are `operators` and `unlisted`", [key]) if {
	some key in input.data_keys
	not key in {"operators", "unlisted"}
}

# OPA cannot list the keys of its data, so there a missing key may be a misspelled one.
are_keys_checked if count(input.data_keys) > 0

data_errors contains "`operators` is missing; for none, write `operators: []`" if {
	not are_keys_checked
	not data.operators
}

data_errors contains "`unlisted` is missing; for none, write `unlisted: []`" if {
	not are_keys_checked
	not data.unlisted
}

data_errors contains sprintf("`operators` must list whole SPIFFE IDs, `group:ISSUER/NAME` or `user:ISSUER/SUBJECT`, not %v", [id]) if {
	some id in listed(data.operators)
	not is_id(id)
	not is_people(id)
}

data_errors contains sprintf("`unlisted` must list whole SPIFFE IDs, not %v", [id]) if {
	some id in listed(data.unlisted)
	not is_id(id)
}

# The hub holds these against its own trust domain and peers.
data_names.denied_ids contains id if some id in listed(data.unlisted)

data_names.allowed_ids contains id if {
	some id in listed(data.operators)
	is_id(id)
}

is_id(value) if {
	is_string(value)
	regex.match(`^spiffe://[a-z0-9._-]+(/[A-Za-z0-9._-]+)+$`, value)
}

is_people(value) if {
	is_string(value)
	regex.match(`^(group|user):[A-Za-z0-9._-]+/.+$`, value)
}
