use std::time::Duration;

use crate::{AiError, provider::ModelName};

const PROVIDER: &str = "minimax";
const DEFAULT_MODEL: &str = "minimax/MiniMax-H3";

/// An agent's settings for videos.
#[derive(Debug, Clone)]
#[must_use]
pub struct VideoSettings {
    pub(crate) model: String,
    pub(crate) poll_interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) max_bytes: u64,
}

impl Default for VideoSettings {
    fn default() -> Self {
        Self {
            model: DEFAULT_MODEL.into(),
            poll_interval: Duration::from_secs(10),
            timeout: Duration::from_secs(600),
            max_bytes: 2 << 30,
        }
    }
}

impl VideoSettings {
    /// The `minimax/MODEL` that is asked unless a call names another; `minimax/MiniMax-H3` by default.
    pub fn model(self, model: &str) -> Result<Self, AiError> {
        Ok(Self { model: of_minimax(model)?.to_string(), ..self })
    }

    /// How often a job is asked about; every ten seconds by default.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// How long a job may take, and then its download; ten minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The largest video that is saved; 2 GiB by default.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }
}

pub(crate) fn of_minimax(model: &str) -> Result<ModelName, AiError> {
    let model = ModelName::parse(model).ok().filter(|model| model.provider == PROVIDER);
    model.ok_or_else(|| AiError::invalid(format!("a video model is named like {DEFAULT_MODEL}")))
}
