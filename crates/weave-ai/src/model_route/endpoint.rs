//! The paths of a provider's API that policy can judge: each names one model, and ends with its answer.

use url::Url;

use crate::Protocol;

/// Anything else in a query could name a model or a key.
const PARAMETERS: [&str; 3] = ["alt", "beta", "api-version"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Embedding,
    TokenCount,
}

/// Where a request states how much the model may write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Chat,
    Completions,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

pub(super) struct Endpoint<'a> {
    pub(super) format: Format,
    pub(super) kind: Kind,
    /// Gemini has it in the path.
    pub(super) model: Option<&'a str>,
    /// From the provider's base URL.
    path: &'a str,
}

const ENDPOINTS: [(Protocol, &str, Format, Kind); 14] = [
    (Protocol::OpenAi, "chat/completions", Format::Chat, Kind::Text),
    (Protocol::OpenAi, "responses", Format::Responses, Kind::Text),
    (Protocol::OpenAi, "completions", Format::Completions, Kind::Text),
    (Protocol::OpenAi, "embeddings", Format::Completions, Kind::Embedding),
    (Protocol::Anthropic, "messages", Format::Anthropic, Kind::Text),
    (Protocol::Anthropic, "messages/count_tokens", Format::Anthropic, Kind::TokenCount),
    (Protocol::Gemini, "models/MODEL:generateContent", Format::Gemini, Kind::Text),
    (Protocol::Gemini, "models/MODEL:streamGenerateContent", Format::Gemini, Kind::Text),
    (Protocol::Gemini, "models/MODEL:embedContent", Format::Gemini, Kind::Embedding),
    (Protocol::Gemini, "models/MODEL:batchEmbedContents", Format::Gemini, Kind::Embedding),
    (Protocol::Gemini, "models/MODEL:countTokens", Format::Gemini, Kind::TokenCount),
    (Protocol::Ollama, "api/chat", Format::Ollama, Kind::Text),
    (Protocol::Ollama, "api/generate", Format::Ollama, Kind::Text),
    (Protocol::Ollama, "api/embed", Format::Ollama, Kind::Embedding),
];

impl<'a> Endpoint<'a> {
    /// `path` has no slash at its start. Some clients put the API's version there, which `base_url` may have already.
    pub(super) fn find(protocol: Protocol, base_url: &Url, path: &'a str) -> Option<Self> {
        let (version, rest) =
            path.split_once('/').filter(|(first, _)| is_version(first)).unwrap_or(("", path));
        let is_repeated = base_url.path().rsplit('/').nth(1) == Some(version);
        let in_path = rest.strip_prefix("models/").and_then(|rest| rest.split_once(':'));
        let fits = |known: &str| match known.strip_prefix("models/MODEL:") {
            Some(method) => in_path.is_some_and(|(_, given)| given == method),
            None => known == rest,
        };
        let (_, _, format, kind) =
            ENDPOINTS.into_iter().find(|(of, known, ..)| *of == protocol && fits(known))?;
        Some(Self {
            format,
            kind,
            model: in_path.map(|(model, _)| model),
            path: if is_repeated { rest } else { path },
        })
    }

    pub(super) fn all(protocol: Protocol) -> String {
        let paths = ENDPOINTS.iter().filter(|(of, ..)| *of == protocol).map(|(_, path, ..)| *path);
        Vec::from_iter(paths).join(", ")
    }

    /// The model must have been checked.
    pub(super) fn url(&self, base_url: &Url, query: Option<&str>) -> Result<Url, String> {
        let mut url = base_url.clone();
        url.set_path(&[base_url.path(), self.path].concat());
        for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            if !PARAMETERS.contains(&&*name) {
                return Err(format!("the query may hold only {}", PARAMETERS.join(", ")));
            }
            url.query_pairs_mut().append_pair(&name, &value);
        }
        Ok(url)
    }
}

impl Kind {
    /// The policy's `arguments.kind`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Embedding => "embedding",
            Self::TokenCount => "token_count",
        }
    }
}

fn is_version(segment: &str) -> bool {
    matches!(segment, "v1" | "v1beta" | "v1alpha")
}
