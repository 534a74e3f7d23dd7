//! The record of a tool loop.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a model did on the way to its answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Trace {
    /// Every call that it asked for, made or not, in order.
    pub calls: Vec<ToolCall>,
    /// How many requests it was sent, not counting retries.
    pub turns: usize,
    /// The limit at which it was told to answer with what it had, if any.
    pub limit: Option<Limit>,
}

/// One call that a model asked for. It has a result or an error.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// From 0.
    pub turn: usize,
    /// The name that the model gave.
    pub tool: String,
    /// As the model gave them.
    pub arguments: Value,
    /// The tool's output; null if there is an error.
    pub result: Value,
    /// Why it was refused, or how it failed.
    pub error: Option<String>,
    /// How long the call took, without any wait for approval; 0 if nothing was called.
    pub latency_ms: u64,
}

/// A limit of the tool loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// `max_turns`.
    Turns,
    /// `max_calls`.
    Calls,
}

impl ToolCall {
    pub(crate) fn unmade(turn: usize, tool: &str, arguments: Value, why: impl Into<String>) -> Self {
        Self {
            turn,
            tool: tool.into(),
            arguments,
            result: Value::Null,
            error: Some(why.into()),
            latency_ms: 0,
        }
    }

    /// Always a JSON object, so that no output can pass for an error or for the end of the result.
    pub(crate) fn for_the_model(&self) -> String {
        match &self.error {
            Some(error) => json!({"error": error}),
            None => json!({"result": self.result}),
        }
        .to_string()
    }
}

impl fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolCall")
            .field("tool", &self.tool)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Turns => "the limit on turns",
            Self::Calls => "the limit on tool calls",
        })
    }
}
