//! Who serves models, where, and with which key.

use std::{
    collections::BTreeMap,
    env, fmt,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use url::{Host, Url};
use weave_agent::SecretSource;

use crate::AiError;

const MAX_MODEL_BYTES: usize = 200;
/// Requests that come this close together share one reading of the key.
const KEY_LIFETIME: Duration = Duration::from_millis(1);

/// The API that a provider speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// OpenAI's chat completions, which most servers speak too.
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
    /// Gemini's `generateContent`.
    Gemini,
    /// Ollama's own chat.
    Ollama,
}

/// A server of models. Its name is what comes before the slash in a model's.
#[derive(Debug, Clone)]
#[must_use]
pub struct Provider {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    base_url: String,
    /// `base_url`, once it has been checked.
    url: OnceLock<Url>,
    key: Key,
    latest_key: Arc<LatestKey>,
    allows_http: bool,
    pub(crate) ca_cert_path: Option<PathBuf>,
    pub(crate) client: Arc<OnceCell<reqwest::Client>>,
}

/// With when it was read.
#[derive(Default)]
struct LatestKey(Mutex<Option<(Instant, String)>>);

#[derive(Debug, Clone)]
enum Key {
    None,
    Given(SecretSource),
    /// The provider's usual variable, which is for its usual address only.
    Usual(&'static str),
}

/// A model's `provider/name`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ModelName {
    pub(crate) provider: String,
    pub(crate) name: String,
}

/// Each with its protocol, address and the variable for its key.
const BUILT_IN: [(&str, Protocol, &str, Option<&str>); 5] = [
    ("anthropic", Protocol::Anthropic, "https://api.anthropic.com/v1", Some("ANTHROPIC_API_KEY")),
    ("gemini", Protocol::Gemini, "https://generativelanguage.googleapis.com/v1beta", Some("GEMINI_API_KEY")),
    ("minimax", Protocol::OpenAi, "https://api.minimax.io/v1", Some("MINIMAX_API_KEY")),
    ("ollama", Protocol::Ollama, "http://localhost:11434", None),
    ("openai", Protocol::OpenAi, "https://api.openai.com/v1", Some("OPENAI_API_KEY")),
];

impl Provider {
    /// A server that gets no key unless given one.
    pub fn new(name: impl Into<String>, protocol: Protocol, base_url: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            protocol,
            base_url: base_url.into(),
            url: OnceLock::new(),
            key: Key::None,
            latest_key: Arc::default(),
            allows_http: false,
            ca_cert_path: None,
            client: Arc::default(),
        }
    }

    /// `openai`, `anthropic`, `gemini`, `ollama` or `minimax`, at its usual address and with the key in its usual
    /// variable. `MINIMAX_BASE_URL` moves the last.
    pub fn built_in(name: &str) -> Option<Self> {
        let (name, protocol, usual, variable) = BUILT_IN.into_iter().find(|(known, ..)| *known == name)?;
        let moved =
            env::var("MINIMAX_BASE_URL").ok().filter(|url| name == "minimax" && !url.trim().is_empty());
        let key = variable.map_or(Key::None, Key::Usual);
        Some(Self { key, ..Self::new(name, protocol, moved.unwrap_or_else(|| usual.into())) })
    }

    /// Moves it to another address. There it gets no key but one given to [`api_key`](Self::api_key).
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        let url = url.into();
        let is_same = url.trim().trim_end_matches('/') == self.base_url.trim().trim_end_matches('/');
        if matches!(self.key, Key::Usual(_)) && !is_same {
            self.key = Key::None;
        }
        Self {
            base_url: url,
            url: OnceLock::new(),
            latest_key: Arc::default(),
            client: Arc::default(),
            ..self
        }
    }

    /// Its key, in place of the usual variable.
    pub fn api_key(self, key: SecretSource) -> Self {
        Self { key: Key::Given(key), latest_key: Arc::default(), ..self }
    }

    /// Allows a plain `http` address beyond loopback, which exposes the prompts and the key to the network.
    pub fn allow_http(self, allows_http: bool) -> Self {
        Self { allows_http, url: OnceLock::new(), ..self }
    }

    /// Trusts only the CA certificates in this PEM file, in place of the system's.
    pub fn ca_cert_path(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_cert_path: Some(path.into()), client: Arc::default(), ..self }
    }

    /// The variable that a [built-in](Self::built_in) provider's key is usually in.
    pub fn usual_key_variable(name: &str) -> Option<&'static str> {
        BUILT_IN.into_iter().find(|(known, ..)| *known == name)?.3
    }

    /// Checks the address and reads the key as a call would, but opens no socket.
    pub fn check(&self) -> Result<(), AiError> {
        self.url().and_then(|_| self.key()).map(drop)
    }

    pub(crate) fn all_built_in() -> BTreeMap<String, Self> {
        BUILT_IN.iter().filter_map(|(name, ..)| Some(((*name).to_owned(), Self::built_in(name)?))).collect()
    }

    /// The address, ending in a slash.
    pub(crate) fn url(&self) -> Result<&Url, AiError> {
        match self.url.get() {
            Some(url) => Ok(url),
            None => self.checked_url().map(|url| self.url.get_or_init(|| url)),
        }
    }

    fn checked_url(&self) -> Result<Url, AiError> {
        let unfit = |problem| AiError::invalid(format!("the base URL of `{}` {problem}", self.name));
        let url = Url::parse(&format!("{}/", self.base_url.trim().trim_end_matches('/'))).ok();
        let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| unfit("must be like https://models.example.com/v1"))?;
        if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some()
        {
            return Err(unfit(
                "must have no user, password, query or fragment, since policy and audit read it",
            ));
        }
        if url.scheme() == "http" && !is_loopback(&url) && !self.allows_http {
            return Err(unfit("is plain http beyond loopback; use https, or set allow_http"));
        }
        Ok(url)
    }

    /// Read for each request, so that it can rotate.
    pub(crate) fn key(&self) -> Result<Option<String>, AiError> {
        if let Some((_, key)) =
            self.latest_key.0.lock().as_ref().filter(|(at, _)| at.elapsed() < KEY_LIFETIME)
        {
            return Ok(Some(key.clone()));
        }
        let (at, key) = (Instant::now(), self.read_key()?);
        *self.latest_key.0.lock() = key.clone().map(|key| (at, key));
        Ok(key)
    }

    fn read_key(&self) -> Result<Option<String>, AiError> {
        let missing = |hint: &str| AiError::invalid(format!("there is no key for `{}`{hint}", self.name));
        let key = match &self.key {
            Key::None => None,
            Key::Given(source) => Some(source.read().map_err(|why| missing("").with_detail(why))?),
            Key::Usual(variable) => {
                Some(SecretSource::env(*variable).read().map_err(|_| missing(&format!("; set {variable}")))?)
            }
        };
        match key.iter().all(|key| key.bytes().all(|byte| byte.is_ascii_graphic())) {
            true => Ok(key),
            false => Err(AiError::invalid(format!("the key for `{}` must be one word of ASCII", self.name))),
        }
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => IpAddr::from(address).to_canonical().is_loopback(),
        None => false,
    }
}

/// Whether `name` can be one segment of a SPIFFE ID.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    (1..=64).contains(&name.len()) && name.bytes().all(is_plain)
}

impl ModelName {
    pub(crate) fn parse(text: &str) -> Result<Self, AiError> {
        // Gemini has the name in its URL, and the client reads `::` as a prefix of its own.
        let is_inert = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@+".contains(&byte))
                && !name.contains("::")
                && !name.contains("..")
        };
        match text.trim().split_once('/') {
            Some((provider, name))
                if is_plain_name(provider)
                    && (1..=MAX_MODEL_BYTES).contains(&name.len())
                    && is_inert(name) =>
            {
                Ok(Self { provider: provider.into(), name: name.into() })
            }
            _ => Err(AiError::invalid("a model is named provider/model, such as openai/gpt-4o-mini")),
        }
    }
}

impl fmt::Debug for LatestKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.name)
    }
}
