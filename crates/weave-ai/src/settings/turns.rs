//! How the provider tells that the person has finished speaking.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::AiError;

/// When a turn ends. In JSON, `type` is required, and a null, an unknown key or one of the other kind is an error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum TurnDetection {
    /// After a silence. This is the default.
    ServerVad(ServerVad),
    /// When the words sound complete.
    SemanticVad(SemanticVad),
}

/// Detection by loudness and silence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct ServerVad {
    /// How loud speech must be, from 0 to 1. Default: 0.5.
    threshold: Threshold,
    /// How much sound from before the speech is kept. Default: 300.
    prefix_padding_ms: u32,
    /// How long a silence ends the turn. Default: 500.
    silence_duration_ms: u32,
    /// Whether the model answers when a turn ends. Default: true.
    create_response: bool,
    /// Whether speech cuts the model short. Default: true.
    interrupt_response: bool,
}

/// Detection by what is said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct SemanticVad {
    /// How soon the model takes its turn. Default: auto.
    eagerness: Eagerness,
    /// Whether the model answers when a turn ends. Default: true.
    create_response: bool,
    /// Whether speech cuts the model short. Default: true.
    interrupt_response: bool,
}

/// How soon the model takes its turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Eagerness {
    /// As the provider sees fit.
    #[default]
    Auto,
    /// It lets the person take their time.
    Low,
    /// In between.
    Medium,
    /// As soon as it can.
    High,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
struct Threshold(f64);

impl ServerVad {
    /// How loud speech must be, from 0 to 1; 0.5 by default.
    pub fn threshold(self, threshold: f64) -> Result<Self, AiError> {
        Ok(Self { threshold: threshold.try_into()?, ..self })
    }

    /// How much sound from before the speech is kept; 300 ms by default.
    pub fn prefix_padding_ms(self, prefix_padding_ms: u32) -> Self {
        Self { prefix_padding_ms, ..self }
    }

    /// How long a silence ends the turn; 500 ms by default.
    pub fn silence_duration_ms(self, silence_duration_ms: u32) -> Self {
        Self { silence_duration_ms, ..self }
    }

    /// Whether the model answers when a turn ends, as it does by default.
    pub fn create_response(self, create_response: bool) -> Self {
        Self { create_response, ..self }
    }

    /// Whether speech cuts the model short, as it does by default.
    pub fn interrupt_response(self, interrupt_response: bool) -> Self {
        Self { interrupt_response, ..self }
    }
}

impl SemanticVad {
    /// How soon the model takes its turn.
    pub fn eagerness(self, eagerness: Eagerness) -> Self {
        Self { eagerness, ..self }
    }

    /// Whether the model answers when a turn ends, as it does by default.
    pub fn create_response(self, create_response: bool) -> Self {
        Self { create_response, ..self }
    }

    /// Whether speech cuts the model short, as it does by default.
    pub fn interrupt_response(self, interrupt_response: bool) -> Self {
        Self { interrupt_response, ..self }
    }
}

impl Default for TurnDetection {
    fn default() -> Self {
        ServerVad::default().into()
    }
}

impl Default for ServerVad {
    fn default() -> Self {
        Self {
            threshold: Threshold(0.5),
            prefix_padding_ms: 300,
            silence_duration_ms: 500,
            create_response: true,
            interrupt_response: true,
        }
    }
}

impl Default for SemanticVad {
    fn default() -> Self {
        Self { eagerness: Eagerness::Auto, create_response: true, interrupt_response: true }
    }
}

impl From<ServerVad> for TurnDetection {
    fn from(settings: ServerVad) -> Self {
        Self::ServerVad(settings)
    }
}

impl From<SemanticVad> for TurnDetection {
    fn from(settings: SemanticVad) -> Self {
        Self::SemanticVad(settings)
    }
}

impl TryFrom<f64> for Threshold {
    type Error = AiError;

    fn try_from(threshold: f64) -> Result<Self, AiError> {
        let fits = (0.0..=1.0).contains(&threshold);
        fits.then_some(Self(threshold))
            .ok_or_else(|| AiError::invalid("the threshold is a number from 0 to 1"))
    }
}
