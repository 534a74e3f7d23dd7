//! What is said to a model and by it. These are our own types, since a journal keeps them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AiError, AiErrorKind};

/// Rough, and on the dear side for prose. Only a reservation rests on it.
const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1500;

#[derive(Default)]
pub(crate) struct Request {
    pub(crate) system: String,
    pub(crate) turns: Vec<Turn>,
    pub(crate) tools: Vec<ToolSpec>,
    /// Set once the model must answer in words.
    pub(crate) is_closing: bool,
    /// The JSON Schema of the answer.
    pub(crate) format: Option<Value>,
    pub(crate) max_tokens: u32,
    pub(crate) temperature: Option<f64>,
}

#[derive(Serialize)]
pub(crate) enum Turn {
    User(String, Vec<Image>),
    Model(String, Vec<Requested>),
    Results(Vec<ToolResult>),
}

#[derive(Serialize)]
pub(crate) struct Image {
    pub(crate) media_type: String,
    pub(crate) base64: String,
}

pub(crate) struct ToolSpec {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) schema: Value,
}

#[derive(Serialize)]
pub(crate) struct ToolResult {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) content: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) model: String,
    pub(crate) text: String,
    pub(crate) calls: Vec<Requested>,
    pub(crate) is_truncated: bool,
}

/// A tool call that a model asks for. None of it is checked yet.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Requested {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: Value,
    /// Gemini wants these back with the call.
    pub(crate) signatures: Option<Vec<String>>,
}

impl Request {
    /// The last thing that the capability said.
    pub(crate) fn question(&self) -> &str {
        let mut said = self.turns.iter().rev().filter_map(|turn| match turn {
            Turn::User(text, _) => Some(text.as_str()),
            _ => None,
        });
        said.next().unwrap_or_default()
    }

    pub(super) fn estimated_tokens(&self) -> u64 {
        let turns = self.turns.iter().map(|turn| match turn {
            Turn::User(text, images) => text.len() + images.len() * TOKENS_PER_IMAGE * BYTES_PER_TOKEN,
            Turn::Model(text, calls) => text.len() + calls.iter().map(Requested::size).sum::<usize>(),
            Turn::Results(results) => results.iter().map(|result| result.content.len()).sum(),
        });
        let tools =
            (self.tools.iter()).map(|it| it.name.len() + it.description.len() + it.schema.to_string().len());
        tokens_in(self.system.len() + turns.chain(tools).sum::<usize>())
    }

    /// No tokenizer makes this much of `max_tokens`, so a server that sends more is not counting.
    pub(super) fn max_reply_bytes(&self) -> usize {
        (16 << 10) + 64 * self.max_tokens as usize
    }

    /// A stream wraps each token in a few hundred bytes.
    pub(super) fn max_wire_bytes(&self) -> usize {
        ((1 << 20) + 1024 * self.max_tokens as usize).min(64 << 20)
    }

    pub(super) fn overrun(&self, model: &str) -> AiError {
        let problem =
            format!("the answer of {model} is over {} bytes, far past max_tokens", self.max_reply_bytes());
        AiError::new(AiErrorKind::TooLarge, problem)
    }
}

impl Reply {
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.calls.iter().map(Requested::size).sum::<usize>()
    }
}

impl Requested {
    fn size(&self) -> usize {
        self.id.len() + self.name.len() + self.arguments.to_string().len()
    }
}

pub(super) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}
