//! The policy input as the document that Rego reads.

use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{AgentInfo, Arguments, PolicyInput};

const VERSION: u8 = 1;

/// Some keys of the policy input: those for whose place in `KEYS` the function `wanted` holds.
pub(crate) struct Document<'a, F> {
    pub(crate) input: &'a PolicyInput,
    pub(crate) wanted: F,
}

/// Takes a document's entries.
pub(crate) trait Entries {
    type Error;

    fn add(&mut self, key: &'static str, value: &impl Serialize) -> Result<(), Self::Error>;

    /// They may be large.
    fn add_arguments(&mut self, key: &'static str, value: &Option<&Arguments>) -> Result<(), Self::Error> {
        self.add(key, value)
    }
}

/// Lists each key once, with whether it differs from message to message, and with its value.
macro_rules! document {
    ($input:ident; $($key:literal, $changes:literal, $add:ident($value:expr);)+) => {
        #[cfg(feature = "rego")]
        pub(crate) const KEYS: &[&str] = &[$($key),+];
        /// A bit for the place of each key that differs from message to message.
        #[cfg(feature = "rego")]
        pub(crate) const CHANGING_KEYS: u32 = {
            let (mut bits, mut place) = (0, 0);
            $(bits |= ($changes as u32) << place; place += 1;)+
            assert!(place < u32::BITS);
            bits
        };

        impl<F: Fn(usize) -> bool> Document<'_, F> {
            pub(crate) fn write<E: Entries>(&self, entries: &mut E) -> Result<(), E::Error> {
                let ($input, mut places) = (self.input, 0..);
                $(if places.next().is_some_and(&self.wanted) {
                    entries.$add($key, &$value)?;
                })+
                Ok(())
            }
        }
    };
}

document! {
    input;
    "version", false, add(VERSION);
    "direction", false, add(input.direction());
    "timestamp", true, add(input.stamp());
    "validation_mode", false, add(input.mode());
    "operation", false, add(input.operation());
    "action", false, add(input.action());
    "caller_spiffe_id", false, add(input.caller().as_str());
    "caller_trust_domain", false, add(input.caller().trust_domain().as_str());
    "resource_spiffe_id", false, add(input.callee().as_str());
    "callee_spiffe_id", false, add(input.callee().as_str());
    "resource_trust_domain", false, add(input.callee().trust_domain().as_str());
    "source_agent", false, add(input.agents().map_or_else(|| AgentInfo::new(input.caller_name()), |pair| pair.0.clone()));
    "target_agent", false, add(input.agents().map_or_else(|| AgentInfo::new(input.callee_name()), |pair| pair.1.clone()));
    "chain", false, add(input.chain());
    "chain_attested_by", false, add(input.chain_attested_by());
    "user", false, add(input.user());
    "capabilities", false, add(input.capabilities());
    "trust", false, add(input.trust());
    "communication", true, add(Communication::of(input));
    "arguments", true, add_arguments(input.unparsed_arguments());
    "resource", false, add(input.resource());
    "context", true, add(input.context());
}

impl Serialize for PolicyInput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Document { input: self, wanted: |_| true }.serialize(serializer)
    }
}

impl<F: Fn(usize) -> bool> Serialize for Document<'_, F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = Map(serializer.serialize_map(None)?);
        self.write(&mut map)?;
        map.0.end()
    }
}

struct Map<M>(M);

impl<M: SerializeMap> Entries for Map<M> {
    type Error = M::Error;

    fn add(&mut self, key: &'static str, value: &impl Serialize) -> Result<(), M::Error> {
        self.0.serialize_entry(key, value)
    }
}

#[derive(Serialize)]
struct Communication<'a> {
    timestamp: Timestamp,
    message_preview: Option<&'a str>,
    message_length: usize,
}

impl<'a> Communication<'a> {
    fn of(input: &'a PolicyInput) -> Self {
        Self {
            timestamp: input.stamp(),
            message_preview: input.message_preview(),
            message_length: input.message_length(),
        }
    }
}
