use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;

const DEFAULT_DEPTH: u8 = 8;
/// The reason that is given for a call outside the capabilities of its chain.
pub const CAPABILITY_REFUSAL: &str = "the delegation chain does not allow this capability";
/// The reason that is given for a call past the depth of its chain.
pub const DEPTH_REFUSAL: &str =
    "the delegation chain has reached its depth limit; agents may be calling in a loop";

/// What a link lets its receiver, and all after it, do. `None` is no limit.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rights {
    /// How many more hops may follow.
    pub depth: u8,
    /// The capabilities that may be called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<BTreeSet<String>>,
    /// When all work must have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// What may be spent, in cents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<u32>,
}

impl Default for Rights {
    fn default() -> Self {
        Self { depth: DEFAULT_DEPTH, capabilities: None, deadline: None, budget: None }
    }
}

impl Rights {
    /// Whether `capability` may be called.
    pub fn allows(&self, capability: &str) -> bool {
        self.capabilities.as_ref().is_none_or(|allowed| allowed.contains(capability))
    }

    /// What both allow.
    pub fn within(&self, other: &Self) -> Self {
        Self {
            depth: self.depth.min(other.depth),
            capabilities: match (&self.capabilities, &other.capabilities) {
                (Some(ours), Some(theirs)) => Some(ours & theirs),
                (ours, theirs) => ours.as_ref().or(theirs.as_ref()).cloned(),
            },
            deadline: self.deadline.into_iter().chain(other.deadline).min(),
            budget: self.budget.into_iter().chain(other.budget).min(),
        }
    }

    /// The most that the next hop can be given, if there may be one.
    pub fn onward(&self) -> Option<Self> {
        Some(Self { depth: self.depth.checked_sub(1)?, ..self.clone() })
    }
}
