//! What policy must know of a request in a provider's own format. The rest is only carried.

use bytes::Bytes;
use serde_json::{Value, json, value::RawValue};

use super::{
    endpoint::{Endpoint, Format, Kind},
    members::{Members, is_same},
};

/// What policy sees of a request that states no limit. With null, a rule such as `max_tokens <= 1000` would hold.
const UNLIMITED: u64 = 1_000_000;
/// With these a router in front of several models chooses another.
const OTHER_MODELS: [&str; 5] =
    ["models", "fallbacks", "fallback_models", "context_window_fallbacks", "content_policy_fallbacks"];
/// Each in the spellings that its API has. A server may know several, so the highest counts.
const LIMITS: [&[&str]; 5] = [
    &["max_tokens"],
    &["max_completion_tokens"],
    &["maxOutputTokens", "max_output_tokens"],
    &["num_predict"],
    &["n_predict"],
];
const COPIES: [&str; 4] = ["n", "best_of", "candidateCount", "n_cmpl"];

pub(super) struct ModelRequest<'a> {
    pub(super) members: Members<'a>,
    pub(super) model: String,
    format: Format,
    kind: Kind,
    is_changed: bool,
}

impl<'a> ModelRequest<'a> {
    /// The error says what the client must change.
    pub(super) fn read(endpoint: &Endpoint<'_>, body: &'a [u8]) -> Result<Self, String> {
        let members: Members<'a> = serde_json::from_slice(body)
            .map_err(|error| format!("the body is no usable JSON object: {error}"))?;
        let model = endpoint.model.map(str::to_owned).or(members.get("model")?);
        // A server that found no model under its own spelling might take its default.
        let is_spelled = endpoint.model.is_some() || members.names().any(|name| name == "model");
        let model = model.filter(|_| is_spelled).ok_or("the request names no `model`")?;
        let request =
            Self { members, model, format: endpoint.format, kind: endpoint.kind, is_changed: false };
        request.check_models()?;
        match request.members.get("background")? {
            Some(true) => Err("`background` is not passed on, since its answer could not be fetched".into()),
            _ => Ok(request),
        }
    }

    /// The policy's `arguments`, but for the model.
    pub(super) fn arguments(&self) -> Result<Value, String> {
        Ok(json!({"kind": self.kind.name(), "max_tokens": self.most_written()?, "tools": self.tools()?}))
    }

    /// How many tokens the model may write, in all of its answers.
    pub(super) fn most_written(&self) -> Result<u64, String> {
        if self.kind != Kind::Text {
            return Ok(0);
        }
        let mut copies = 1;
        self.with_settings(|settings| {
            COPIES
                .iter()
                .try_for_each(|name| settings.get(name).map(|it| copies = it.unwrap_or(1).max(copies)))
        })?;
        Ok(self.stated_limit()?.unwrap_or(UNLIMITED).saturating_mul(copies))
    }

    /// Gives the request this limit, unless it has one.
    pub(super) fn limit_to(&mut self, max_tokens: u32) -> Result<(), String> {
        if self.kind != Kind::Text || self.stated_limit()?.is_some() {
            return Ok(());
        }
        self.is_changed = true;
        match self.format {
            Format::Chat if is_of_openai(&self.model) => {
                self.members.set("max_completion_tokens", &max_tokens)
            }
            Format::Chat | Format::Completions | Format::Anthropic => {
                self.members.set("max_tokens", &max_tokens)
            }
            Format::Responses => self.members.set("max_output_tokens", &max_tokens),
            Format::Gemini => self.members.set_within("generationConfig", "maxOutputTokens", &max_tokens),
            Format::Ollama => self.members.set_within("options", "num_predict", &max_tokens),
        }
    }

    /// Whether its body asks for a stream. Gemini's path does that, and Ollama streams unless told not to.
    pub(super) fn is_streamed(&self) -> Result<bool, String> {
        Ok(self.kind == Kind::Text && self.members.get("stream")? == Some(true))
    }

    /// Has a stream report its usage. Says whether that adds an event which the client has not asked for.
    pub(super) fn ask_for_usage(&mut self) -> Result<bool, String> {
        let is_optional = matches!(self.format, Format::Chat | Format::Completions);
        let options: Members<'_> = self.members.get("stream_options")?.unwrap_or_default();
        if !is_optional || !self.is_streamed()? || options.get("include_usage")? == Some(true) {
            return Ok(false);
        }
        self.is_changed = true;
        self.members.set_within("stream_options", "include_usage", &true).map(|()| true)
    }

    /// `original` is what it was read from.
    pub(super) fn body(&self, original: &Bytes) -> Result<Bytes, String> {
        match self.is_changed {
            true => serde_json::to_vec(&self.members).map(Into::into).map_err(|error| error.to_string()),
            false => Ok(original.clone()),
        }
    }

    /// A number below one means no limit to some servers.
    fn stated_limit(&self) -> Result<Option<u64>, String> {
        let (mut highest, mut is_heeded) = (0, false);
        self.with_settings(|settings| {
            for spellings in LIMITS {
                let Some(limit) = settings.limit(spellings)? else { continue };
                highest = highest.max(u64::try_from(limit).ok().filter(|it| *it > 0).unwrap_or(UNLIMITED));
                is_heeded |= self.heeds(spellings[0]);
            }
            Ok(())
        })?;
        Ok(is_heeded.then_some(highest))
    }

    fn heeds(&self, limit: &str) -> bool {
        match self.format {
            Format::Chat => matches!(limit, "max_tokens" | "max_completion_tokens"),
            Format::Completions | Format::Anthropic => limit == "max_tokens",
            Format::Responses | Format::Gemini => limit == "maxOutputTokens",
            Format::Ollama => limit == "num_predict",
        }
    }

    fn with_settings(&self, read: impl FnOnce(&Members<'_>) -> Result<(), String>) -> Result<(), String> {
        match self.format {
            Format::Gemini => read(&self.members.get("generationConfig")?.unwrap_or_default()),
            Format::Ollama => read(&self.members.get("options")?.unwrap_or_default()),
            _ => read(&self.members),
        }
    }

    fn check_models(&self) -> Result<(), String> {
        if let Some(name) = OTHER_MODELS.iter().find(|name| self.members.raw(name).is_some()) {
            return Err(format!("`{name}` is not passed on, since policy judges one model for a request"));
        }
        let mut inner = self.list("requests")?;
        inner.extend(self.list("tools")?.into_iter().chain(self.members.get("generateContentRequest")?));
        for members in inner.iter().chain([&self.members]) {
            let Some(named) = members.get::<String>("model")? else { continue };
            let in_path = named.strip_prefix("models/").filter(|_| self.format == Format::Gemini);
            if in_path.unwrap_or(&named) != self.model {
                return Err("the request names a second model, and policy judges one".into());
            }
        }
        Ok(())
    }

    /// The client's own functions by name, and the provider's tools, such as `web_search`, by their type too.
    fn tools(&self) -> Result<Vec<String>, String> {
        let mut names = Vec::new();
        for tool in self.list("tools")?.iter().chain(&self.list("functions")?) {
            let mut functions: Vec<Members<'_>> = tool.get("functionDeclarations")?.unwrap_or_default();
            functions.extend(tool.get("function")?.into_iter().chain(tool.get("custom")?));
            for function in functions.iter().chain([tool]) {
                names.extend(function.get::<String>("name")?);
            }
            names.extend(tool.get::<String>("type")?.filter(|it| !matches!(&**it, "function" | "custom")));
            let built_in = tool.names().filter(|name| !is_same(name, "functionDeclarations"));
            names.extend(built_in.filter(|_| self.format == Format::Gemini).map(str::to_owned));
        }
        let switches = [("mcp_servers", "mcp"), ("web_search_options", "web_search")];
        let switched_on = switches.iter().filter(|(member, _)| self.members.raw(member).is_some());
        names.extend(switched_on.map(|(_, tool)| (*tool).to_owned()));
        Ok(names)
    }

    /// Gemini takes one object in place of a list of one.
    fn list(&self, name: &str) -> Result<Vec<Members<'_>>, String> {
        match self.members.raw(name).map(RawValue::get) {
            Some(raw) if raw.starts_with('{') => Ok(Vec::from_iter(self.members.get(name)?)),
            _ => Ok(self.members.get(name)?.unwrap_or_default()),
        }
    }
}

/// OpenAI's newer models refuse `max_tokens`, and many other servers know nothing else.
fn is_of_openai(model: &str) -> bool {
    let family = model.strip_prefix("gpt-").or(model.strip_prefix('o'));
    family.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}
