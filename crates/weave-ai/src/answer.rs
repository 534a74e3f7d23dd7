use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Trace;

pub(crate) const MICROS_PER_CENT: u64 = 10_000;

/// What a model answered, and what that took.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer<T = String> {
    /// The text, or the typed value.
    pub value: T,
    /// The `provider/model` that gave it, which may be a fallback.
    pub model: String,
    /// Whether it is only part of an answer. That needs [`allow_partial`](crate::ModelCall::allow_partial).
    pub is_truncated: bool,
    /// Why it is only a part, if it is.
    pub incomplete: Option<Incomplete>,
    /// Of all turns and repairs together.
    pub usage: Usage,
    /// The tools that were called.
    pub trace: Trace,
}

/// Why a model did not finish its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Incomplete {
    /// It used up `max_tokens`, or its context window.
    MaxTokens,
    /// The provider's content filter stopped it.
    Filtered,
    /// It declined to go on.
    Refused,
    /// The provider failed, the stream ended early, or the stated reason is not a known one.
    BrokenOff,
}

/// Tokens and money.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// As the provider counted them, or else as estimated.
    pub input_tokens: u64,
    /// Likewise.
    pub output_tokens: u64,
    /// In millionths of a dollar. A model with no price adds nothing.
    pub cost_micros: u64,
}

impl Usage {
    /// The cost, rounded up.
    pub fn cost_cents(&self) -> u64 {
        self.cost_micros.div_ceil(MICROS_PER_CENT)
    }

    pub(crate) fn plus(self, more: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(more.input_tokens),
            output_tokens: self.output_tokens.saturating_add(more.output_tokens),
            cost_micros: self.cost_micros.saturating_add(more.cost_micros),
        }
    }
}

impl<T> fmt::Debug for Answer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer")
            .field("model", &self.model)
            .field("usage", &self.usage)
            .finish_non_exhaustive()
    }
}
