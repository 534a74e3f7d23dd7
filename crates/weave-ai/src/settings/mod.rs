//! What an agent is configured with. The code that acts on it is elsewhere.

mod price;
mod session;
mod tool_server;
mod tools;
mod turns;
mod video;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use weave_agent::Context;

pub use self::{
    price::Price,
    session::Session,
    tool_server::ToolServer,
    tools::Tools,
    turns::{Eagerness, SemanticVad, ServerVad, TurnDetection},
    video::VideoSettings,
};
pub(crate) use self::{
    tool_server::{outside, token_of_person, tool_call},
    video::of_minimax,
};
use crate::{
    AiError, Protocol, Provider,
    provider::{ModelName, is_plain_name},
};

/// An agent's models, their limits, and its tool servers. Give it to `AgentBuilder::provide`.
///
/// Add a [`provider`](Self::provider) before naming its models.
#[derive(Debug, Clone)]
#[must_use]
pub struct Ai {
    /// The usual model, then its fallbacks.
    pub(crate) models: Vec<ModelName>,
    providers: BTreeMap<String, Provider>,
    /// The providers that were added, and are not only built in.
    listed: BTreeSet<String>,
    pub(crate) prices: BTreeMap<ModelName, Price>,
    pub(crate) timeout: Duration,
    pub(crate) retries: usize,
    pub(crate) repairs: usize,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) temperature: Option<f64>,
    pub(crate) max_cost_cents: Option<u64>,
    pub(crate) daily_budget_cents: Option<u64>,
    pub(crate) tools: Tools,
    pub(crate) tool_servers: Vec<Arc<dyn ToolServer>>,
    pub(crate) video: VideoSettings,
    pub(crate) session: Session,
}

impl Default for Ai {
    fn default() -> Self {
        Self {
            models: Vec::new(),
            providers: Provider::all_built_in(),
            listed: BTreeSet::new(),
            prices: BTreeMap::new(),
            timeout: Duration::from_secs(120),
            retries: 3,
            repairs: 2,
            max_tokens: None,
            temperature: None,
            max_cost_cents: None,
            daily_budget_cents: None,
            tools: Tools::default(),
            tool_servers: Vec::new(),
            video: VideoSettings::default(),
            session: Session::default(),
        }
    }
}

impl Ai {
    /// Adds a provider, or replaces the one of that name.
    pub fn provider(mut self, provider: Provider) -> Result<Self, AiError> {
        if !is_plain_name(&provider.name) {
            return Err(AiError::invalid(
                "a provider's name has up to 64 letters, digits, dashes and underscores",
            ));
        }
        provider.url()?;
        self.listed.insert(provider.name.clone());
        self.providers.insert(provider.name.clone(), provider);
        Ok(self)
    }

    /// The `provider/model` that answers unless a call names another.
    pub fn model(mut self, model: &str) -> Result<Self, AiError> {
        let model = self.known(model)?;
        self.models.splice(..self.models.len().min(1), [model]);
        Ok(self)
    }

    /// Adds a model to try when those before it give no answer.
    pub fn fallback(mut self, model: &str) -> Result<Self, AiError> {
        if self.models.is_empty() {
            return Err(AiError::invalid("a fallback needs a model to stand in for"));
        }
        self.models.push(self.known(model)?);
        Ok(self)
    }

    /// What a model costs. One with no price cannot be used where a budget or a limit on cost applies.
    pub fn price(mut self, model: &str, price: Price) -> Result<Self, AiError> {
        self.prices.insert(self.known(model)?, price);
        Ok(self)
    }

    /// How long one request to a model may take; two minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often a request is repeated while the provider is down or wants fewer; three times by default.
    pub fn retries(self, retries: usize) -> Self {
        Self { retries, ..self }
    }

    /// How often a model is asked to mend an answer that is not of the type asked for; twice by default.
    pub fn repairs(self, repairs: usize) -> Self {
        Self { repairs, ..self }
    }

    /// The length of an answer, unless a call says otherwise; 4,096 tokens by default.
    pub fn max_tokens(self, max_tokens: u32) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// The temperature, unless a call says otherwise; the provider's by default.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// What one call may spend on models, with all its turns and repairs.
    pub fn max_cost_cents(self, cents: u64) -> Self {
        Self { max_cost_cents: Some(cents), ..self }
    }

    /// What the agent and its replicas may spend on models in a day, by UTC.
    pub fn daily_budget_cents(self, cents: u64) -> Self {
        Self { daily_budget_cents: Some(cents), ..self }
    }

    /// What [`AiContext::tools`](crate::AiContext::tools) starts from. Its approvals hold for every tool loop.
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools, ..self }
    }

    /// Offers a server's tools beside the capabilities of other agents.
    pub fn tool_server(mut self, server: impl ToolServer) -> Result<Self, AiError> {
        let name = server.name();
        if !is_plain_name(name) {
            return Err(AiError::invalid(
                "a tool server's name has up to 64 letters, digits, dashes and underscores",
            ));
        }
        if self.tool_servers.iter().any(|other| other.name() == name) {
            return Err(AiError::invalid(format!("two tool servers are named `{name}`")));
        }
        server.check()?;
        self.tool_servers.push(Arc::new(server));
        Ok(self)
    }

    /// The model and the limits for videos.
    pub fn video(self, video: VideoSettings) -> Self {
        Self { video, ..self }
    }

    /// What [`AiContext::session`](crate::AiContext::session) starts from.
    pub fn session(self, session: Session) -> Result<Self, AiError> {
        session.check(&self)?;
        Ok(Self { session, ..self })
    }

    /// Reads the keys of the model and its fallbacks as a call would, but opens no socket.
    pub fn check(&self) -> Result<(), AiError> {
        self.models.iter().try_for_each(|model| self.provider_of(model)?.check())
    }

    pub(crate) fn of(ctx: &Context) -> Result<&Self, AiError> {
        ctx.provided()
            .ok_or_else(|| AiError::invalid("the agent has no models; add an `ai` section to its config"))
    }

    pub(crate) fn answer_tokens(&self) -> u32 {
        self.max_tokens.unwrap_or(4096)
    }

    /// A key that happens to be in a sidecar's environment is not lent to its upstream.
    pub(crate) fn listed_providers(&self) -> impl Iterator<Item = &Provider> {
        self.listed.iter().filter_map(|name| self.providers.get(name))
    }

    pub(crate) fn known(&self, model: &str) -> Result<ModelName, AiError> {
        let model = ModelName::parse(model)?;
        // There the name is part of a path, where `./a` is the model `a`.
        if self.provider_of(&model)?.protocol == Protocol::Gemini && model.name.contains(['/', ':']) {
            return Err(AiError::invalid("the name of a Gemini model has no slash or colon"));
        }
        Ok(model)
    }

    pub(crate) fn provider_of(&self, model: &ModelName) -> Result<&Provider, AiError> {
        self.providers.get(&model.provider).ok_or_else(|| {
            let known = self.providers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            AiError::invalid(format!("there is no provider `{}`; there are {known}", model.provider))
        })
    }
}
