# People use what their groups are granted, and large amounts wait for approval.
# Agents of one trust domain may call each other, for themselves or for such a person.
package weave.authz

settings := data.people

default allow := false

allow if {
	same_domain
	not is_exchange
	entitled
}

# A person's token for an outside service goes only to listed agents, and only for listed groups.
allow if {
	same_domain
	is_exchange
	rule := settings.audiences[input.action]
	input.caller_spiffe_id in rule.agents
	some group in groups
	group in rule.groups
}

is_exchange if input.operation == "ExchangeToken"

same_domain if input.caller_trust_domain == input.resource_trust_domain

# `user` is null unless a listed gateway vouches for a person.
entitled if input.user == null

entitled if {
	some group in groups
	input.action in settings.grants[group]
}

# These show only what the person may use.
entitled if input.action in {"ListTasks", "GetExtendedAgentCard"}

# A gateway may not know what a task was started for, and then `action` is the operation. The callee knows, and decides.
entitled if {
	input.direction == "outbound"
	input.action == input.operation
	input.operation in task_operations
}

task_operations := {
	"GetTask", "SubscribeToTask", "CancelTask", "SendMessage", "SendStreamingMessage",
	"CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig",
	"ListTaskPushNotificationConfigs", "DeleteTaskPushNotificationConfig",
}

# Each request says who may answer it.
entitled if input.operation in {"ListApprovals", "DecideApproval"}

# A group's name means something only together with its issuer.
groups contains concat("", ["group:", input.user.issuer, "/", name]) if some name in input.user.groups

# Only where the work is done. Otherwise each agent on the way would ask too.
require_approval contains {"approvers": rule.approvers, "quorum": rule.quorum} if {
	input.direction == "inbound"
	rule := settings.approvals[input.action]
	not is_within(rule.over)
}

# An amount that is missing, or is no number, needs approval too.
is_within(limit) if {
	is_number(input.arguments.amount)
	input.arguments.amount <= limit
}

reason := "the caller may use this action" if {
	allow
} else := "the caller and the callee are not in one trust domain" if {
	not same_domain
} else := "this agent may not act for this person at that service" if {
	is_exchange
} else := "none of the person's groups may use this action"

# The rest checks data.yaml. Data with any of these errors is refused.

data_errors contains "`people.grants` must map each `group:ISSUER/NAME` to a list of actions" if not has_grants

has_grants if {
	is_object(settings.grants)
	every group, names in settings.grants {
		regex.match(`^group:[^/]+/.+$`, group)
		is_names(names)
	}
}

data_errors contains "`people.approvals` must map actions to `over`, `approvers` and `quorum`" if not has_approvals

has_approvals if {
	is_object(settings.approvals)
	every rule in settings.approvals {
		is_object(rule)
		object.keys(rule) == {"over", "approvers", "quorum"}
		is_number(rule.over)
		is_names(rule.approvers)
		is_number(rule.quorum)
	}
}

data_errors contains "`people.audiences` must map audiences to `agents` and `groups`" if not has_audiences

has_audiences if {
	audiences := object.get(settings, "audiences", {})
	is_object(audiences)
	every rule in audiences {
		is_object(rule)
		object.keys(rule) == {"agents", "groups"}
		is_names(rule.agents)
		is_names(rule.groups)
	}
}

is_names(value) if {
	is_array(value)
	every name in value {
		is_string(name)
	}
}
