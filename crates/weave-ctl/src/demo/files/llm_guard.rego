# Guardrails for handing model inference to another agent. Every handoff is decided twice: may the
# requester ask, and may the executor act. `context.role` says which, and only the executor sets it.
package policies.llm_guard

resource := "llm://responses"

roles := {
	"requester": {"action": "delegate", "least_trust": 45},
	"executor": {"action": "openai_infer", "least_trust": 55},
}

models := {"gemini-1.5-pro", "gpt-4o-mini", "o4-mini"}

data_classes := {"public", "internal", "deidentified"}

regions := {"US", "EU"}

default allow := false

allow if {
	input.context.role == "requester"
	entitled
}

allow if {
	input.context.role == "executor"
	entitled
	model_listed
	data_class_listed
	region_listed
	free_of_pii
	affordable
}

# Each check says what must hold, so a value that is absent, null or of another type fails it.
role := roles[input.context.role]

entitled if {
	action_fits
	resource_fits
	granted
	trusted
}

action_fits if input.action == role.action

resource_fits if input.resource == resource

granted if role.action in input.capabilities

trusted if {
	is_number(input.trust)
	input.trust >= role.least_trust
}

model_listed if input.context.model in models

data_class_listed if input.context.data_classification in data_classes

region_listed if input.context.region in regions

free_of_pii if input.context.pii_detected == false

cost := cents if {
	cents := input.context.estimated_cost_cents
	is_number(cents)
	cents >= 0
}

budget := cents if {
	cents := input.context.daily_budget_remaining_cents
	is_number(cents)
}

affordable if cost <= budget

# The first check that fails. Only rules without parameters are negated, as every engine agrees on those.
reason := sprintf("the %s meets every guardrail", [input.context.role]) if {
	allow
} else := "the role must be requester or executor" if {
	not role
} else := sprintf("the %s's action must be %s", [input.context.role, role.action]) if {
	not action_fits
} else := sprintf("the resource must be %s", [resource]) if {
	not resource_fits
} else := sprintf("the %s lacks the capability %s", [input.context.role, role.action]) if {
	not granted
} else := sprintf("the %s needs a trust score of at least %d", [input.context.role, role.least_trust]) if {
	not trusted
} else := "the model is not allowed" if {
	not model_listed
} else := "the data classification is not allowed" if {
	not data_class_listed
} else := "the region is not allowed" if {
	not region_listed
} else := "the input must be known to hold no PII" if {
	not free_of_pii
} else := "the estimated cost must be a number of cents, zero or more" if {
	not cost
} else := "the remaining budget must be a number of cents" if {
	not budget
} else := "the estimated cost is over the remaining budget"
