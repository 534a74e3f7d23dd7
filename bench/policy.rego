# What the measured agent runs under: a table of grants, and limits on the chain and on the message.
package weave.authz

default allow := false

allow if {
	input.caller_trust_domain == input.resource_trust_domain
	input.action in data.grants[input.source_agent.name]
	count(input.chain) < 4
}

deny contains "the message is too long" if input.communication.message_length > 100000

deny contains "that is not for echoing" if input.arguments == "forbidden"
