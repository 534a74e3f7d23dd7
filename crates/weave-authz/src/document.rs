use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{AgentInfo, PolicyInput};

const VERSION: u8 = 1;
#[cfg(feature = "rego")]
pub(crate) const KEYS: [&str; 21] = [
    "version",
    "direction",
    "timestamp",
    "validation_mode",
    "operation",
    "action",
    "caller_spiffe_id",
    "caller_trust_domain",
    "resource_spiffe_id",
    "callee_spiffe_id",
    "resource_trust_domain",
    "source_agent",
    "target_agent",
    "chain",
    "chain_attested_by",
    "capabilities",
    "trust",
    "communication",
    "arguments",
    "resource",
    "context",
];

/// The keys of the policy input for which `wanted` holds. The others are never built.
pub(crate) struct Document<'a, F> {
    pub(crate) input: &'a PolicyInput,
    pub(crate) wanted: F,
}

impl Serialize for PolicyInput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Document { input: self, wanted: |_: &str| true }.serialize(serializer)
    }
}

impl<F: Fn(&str) -> bool> Serialize for Document<'_, F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let input = self.input;
        let (caller, callee) = (input.caller(), input.callee());
        let mut document = serializer.serialize_map(None)?;
        macro_rules! entries {
            ($($key:literal: $value:expr,)+) => {
                $(if (self.wanted)($key) {
                    document.serialize_entry($key, &$value)?;
                })+
            };
        }
        entries! {
            "version": VERSION,
            "direction": input.direction(),
            "timestamp": input.stamp(),
            "validation_mode": input.mode(),
            "operation": input.operation(),
            "action": input.action(),
            "caller_spiffe_id": caller.as_str(),
            "caller_trust_domain": caller.trust_domain().as_str(),
            "resource_spiffe_id": callee.as_str(),
            "callee_spiffe_id": callee.as_str(),
            "resource_trust_domain": callee.trust_domain().as_str(),
            "source_agent": input.agents().map_or_else(|| AgentInfo::new(caller.as_str()), |pair| pair.0.clone()),
            "target_agent": input.agents().map_or_else(|| AgentInfo::new(callee.as_str()), |pair| pair.1.clone()),
            "chain": input.chain(),
            "chain_attested_by": input.chain_attested_by(),
            "capabilities": input.capabilities(),
            "trust": input.trust(),
            "communication": Communication {
                timestamp: input.stamp(),
                message_preview: input.message_preview(),
                message_length: input.message_length(),
            },
            "arguments": input.arguments(),
            "resource": input.resource(),
            "context": input.context(),
        }
        document.end()
    }
}

#[derive(Serialize)]
struct Communication<'a> {
    timestamp: Timestamp,
    message_preview: Option<&'a str>,
    message_length: usize,
}
