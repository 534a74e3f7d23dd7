//! What is said to a model and by it. These are our own types, since a journal keeps them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{Api, Requested};
use crate::{AiError, AiErrorKind, Incomplete};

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
    pub(crate) allows_partial: bool,
    pub(crate) max_tokens: u32,
    pub(crate) temperature: Option<f64>,
}

/// The names of a call's steps hold a digest of its first turns, so their JSON must stay as it is.
#[derive(Serialize)]
pub(crate) enum Turn {
    User(String, Vec<Image>),
    Model(String, Vec<Requested>, #[serde(skip)] Option<Original>),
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
    /// With the provider's words.
    pub(super) incomplete: Option<(Incomplete, String)>,
    pub(crate) original: Option<Original>,
}

/// A turn with tool calls in its provider's own format. The model needs its reasoning back, signatures and all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Original {
    pub(super) model: String,
    pub(super) api: Api,
    pub(super) turn: Vec<Value>,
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
            Turn::Model(text, calls, original) => size(text, calls, original.as_ref()),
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
    pub(crate) fn incomplete(&self) -> Option<Incomplete> {
        self.is_truncated.then(|| self.incomplete.as_ref().map_or(Incomplete::MaxTokens, |(why, _)| *why))
    }

    /// The reply if it is whole, or its text if a part will do.
    pub(crate) fn accepted(self, request: &Request) -> Result<Self, AiError> {
        let Some(why) = self.incomplete() else { return Ok(self) };
        if request.allows_partial && !self.text.trim().is_empty() {
            // The last call may lack some of its arguments, and others may be missing.
            return Ok(Self { calls: Vec::new(), original: None, ..self });
        }
        let model = &self.model;
        let error = AiError::bad_output(match why {
            Incomplete::MaxTokens => {
                format!("the answer of {model} was cut off at max_tokens or the end of its context")
            }
            Incomplete::Filtered => format!("the answer of {model} was stopped by a content filter"),
            Incomplete::Refused => format!("{model} refused to answer"),
            Incomplete::BrokenOff => format!("the answer of {model} broke off"),
        });
        let words = self.incomplete.into_iter().filter(|(_, words)| !words.is_empty());
        Err(words.fold(error, |error, (_, words)| error.with_detail(words)))
    }

    pub(super) fn size(&self) -> usize {
        size(&self.text, &self.calls, self.original.as_ref())
    }
}

fn size(text: &str, calls: &[Requested], original: Option<&Original>) -> usize {
    let calls = calls.iter().map(|call| call.id.len() + call.name.len() + call.arguments.to_string().len());
    let original = original.iter().flat_map(|original| &original.turn).map(|item| item.to_string().len());
    original.sum::<usize>().max(text.len() + calls.sum::<usize>())
}

/// Of a request that has this many bytes beside its pictures and other files.
pub(crate) fn estimated_tokens(bytes: usize, files: usize) -> u64 {
    tokens_in(bytes + files * TOKENS_PER_IMAGE * BYTES_PER_TOKEN)
}

pub(super) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}
