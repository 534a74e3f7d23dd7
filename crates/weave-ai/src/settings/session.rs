use std::time::Duration;

use super::{Ai, Tools, TurnDetection};
use crate::{AiError, Protocol, provider::ModelName};

/// What a spoken session is like. Give it to [`AiContext::realtime`](crate::AiContext::realtime).
#[derive(Debug, Clone)]
#[must_use]
pub struct Session {
    pub(crate) model: String,
    pub(crate) instructions: String,
    pub(crate) voice: String,
    pub(crate) is_spoken: bool,
    pub(crate) turn_detection: TurnDetection,
    pub(crate) tools: Option<Tools>,
    pub(crate) max_duration: Duration,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            model: "openai/gpt-realtime-2".into(),
            instructions: String::new(),
            voice: "marin".into(),
            is_spoken: true,
            turn_detection: TurnDetection::default(),
            tools: None,
            max_duration: Duration::from_secs(30 * 60),
        }
    }
}

impl Session {
    /// A `provider/model` with OpenAI's realtime API; `openai/gpt-realtime-2` by default.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: model.into(), ..self }
    }

    /// What the model is told first. The client can read and change it, so it is no guard.
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        Self { instructions: instructions.into(), ..self }
    }

    /// The model's voice; `marin` by default.
    pub fn voice(self, voice: impl Into<String>) -> Self {
        Self { voice: voice.into(), ..self }
    }

    /// Has the model answer in text, and not aloud.
    pub fn text_only(self) -> Self {
        Self { is_spoken: false, ..self }
    }

    /// When a turn ends, and whether speech interrupts the model.
    pub fn turn_detection(self, detection: impl Into<TurnDetection>) -> Self {
        Self { turn_detection: detection.into(), ..self }
    }

    /// Lets the model call these tools, up to their `max_calls` in the whole session. Schemas are never lazy.
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools: Some(tools.lazy_schemas(false)), ..self }
    }

    /// When the agent hangs up; after half an hour by default.
    pub fn max_duration(self, max_duration: Duration) -> Self {
        Self { max_duration, ..self }
    }

    pub(crate) fn check(&self, ai: &Ai) -> Result<ModelName, AiError> {
        let model = ai.known(&self.model)?;
        match ai.provider_of(&model)?.protocol {
            Protocol::OpenAi => Ok(model),
            _ => Err(AiError::invalid(format!("`{}` does not speak OpenAI's realtime API", model.provider))),
        }
    }
}
