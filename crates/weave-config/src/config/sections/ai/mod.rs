//! `ai`: models, their limits and their tools.

mod mcp;
mod media;
mod providers;
mod tools;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_ai::{AiError, Price};

use self::providers::Provider;
use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    value::{Count, Seconds, section},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ai {
    /// `provider/model`, such as openai/gpt-4o-mini.
    pub(crate) model: Option<String>,
    /// Tried in order when the model gives no answer.
    fallback_models: Vec<String>,
    /// Where the model's provider is, in place of its usual address.
    #[serde(deserialize_with = "given")]
    base_url: Option<String>,
    /// The file that holds the key of the model's provider.
    api_key_file: Option<PathBuf>,
    /// The name of the variable that holds it. Default: the provider's usual one, unless `base_url` moves it.
    api_key_env: Option<String>,
    /// Allows plain HTTP to it beyond loopback, which exposes the prompts and the key. Default: false.
    allow_http: bool,
    /// A PEM file of the only CAs to trust for it. Default: the system's roots.
    ca_cert_path: Option<PathBuf>,
    /// More providers, and settings of the built-in ones, by name.
    #[serde(deserialize_with = "section")]
    providers: BTreeMap<String, Provider>,
    /// What each `provider/model` costs. A budget refuses a model with no price.
    #[serde(deserialize_with = "section")]
    prices: BTreeMap<String, Rate>,
    /// The limit of one request. Default: 120.
    timeout_seconds: Option<Seconds>,
    /// How often a request is repeated while the provider is down or wants fewer. Default: 3.
    retries: Option<Count<0, 20>>,
    /// How often the model may mend an answer that is not of the type asked for. Default: 2.
    repairs: Option<Count<0, 10>>,
    /// The length of an answer. Default: 4096.
    max_tokens: Option<Count<1, 1_000_000>>,
    /// From 0 to 2. Default: the provider's.
    temperature: Option<f64>,
    /// What one call may spend, with all its turns and repairs.
    max_cost_cents: Option<Count>,
    /// What the agent and its replicas may spend in a day, by UTC.
    daily_budget_cents: Option<Count>,
    /// Which tools a model is offered, and the limits of its loop.
    #[serde(deserialize_with = "section")]
    tools: tools::Tools,
    /// MCP servers whose tools join the loop, by name.
    #[serde(deserialize_with = "section")]
    mcp_servers: BTreeMap<String, mcp::Server>,
    /// Videos from MiniMax.
    #[serde(deserialize_with = "section")]
    video: media::Video,
    /// Spoken sessions.
    #[serde(deserialize_with = "section")]
    realtime: media::Realtime,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a section of keys")]
struct Rate {
    /// Dollars per million tokens that the model reads.
    input: Option<f64>,
    /// Dollars per million tokens that it writes.
    output: Option<f64>,
    /// Dollars per second of a video or of a spoken session.
    second: Option<f64>,
}

impl Ai {
    /// Reads no file and no key.
    pub(crate) fn build(&self, directory: &Path) -> Checked<weave_ai::Ai> {
        let mut ai = self.with_limits(self.with_providers(directory)?)?;
        ai = self.model.iter().try_fold(ai, |ai, model| ai.model(model)).map_err(at("model"))?;
        ai = self
            .fallback_models
            .iter()
            .try_fold(ai, |ai, model| ai.fallback(model))
            .map_err(at("fallback_models"))?;
        for (model, rate) in &self.prices {
            let key = format!("prices.{model}");
            ai = ai.price(model, rate.price(&key)?).map_err(at(&key))?;
        }
        for (name, server) in &self.mcp_servers {
            ai =
                ai.tool_server(server.build(name, directory)?).map_err(at(&format!("mcp_servers.{name}")))?;
        }
        self.require_prices()?;
        let ai = ai.tools(self.tools.build()).video(self.video.build()?);
        ai.session(self.realtime.build()?).map_err(at("realtime.model"))
    }

    /// A sidecar's upstream makes its own requests, so these would change nothing.
    fn validate_models_for_sidecar(&self, has_egress: bool) -> Checked {
        let keys = [
            ("fallback_models", !self.fallback_models.is_empty()),
            ("retries", self.retries.is_some()),
            ("repairs", self.repairs.is_some()),
            ("temperature", self.temperature.is_some()),
            ("video", self.video.is_set()),
            ("realtime", self.realtime.is_set()),
        ];
        refuse_unused("ai", &keys, "in a sidecar, whose agent makes its own requests")?;
        let keys = [("model", self.model.is_some()), ("providers", !self.providers.is_empty())];
        refuse_unused(
            "ai",
            &keys.map(|(key, is_set)| (key, is_set && !has_egress)),
            "without `sidecar.egress`",
        )
    }

    pub(crate) fn secret_variables(&self) -> Vec<&str> {
        let of_model = self.model.iter().filter_map(|model| Some(model.trim().split_once('/')?.0));
        let providers = self.providers.keys().map(String::as_str).chain(of_model);
        let named = self.providers.values().map(|provider| &provider.api_key_env).chain([&self.api_key_env]);
        let mut variables = Vec::from_iter(named.filter_map(Option::as_deref));
        variables.extend(
            providers.filter_map(|name| -> Option<&str> { weave_ai::Provider::usual_key_variable(name) }),
        );
        variables.extend(self.mcp_servers.values().flat_map(mcp::Server::secret_variables));
        variables
    }

    /// A key is often there only where the agent runs.
    pub(crate) fn warnings(&self, directory: &Path, may_be_agent: impl Fn(&str) -> bool) -> Vec<Problem> {
        let of_keys =
            self.build(directory).ok().and_then(|ai| ai.check().err()).map(|error| Problem::new("ai", error));
        let of_servers = self.mcp_servers.iter().flat_map(|(name, server)| server.warnings(name));
        let of_marks = self.tools.warnings(|name| self.mcp_servers.contains_key(name) || may_be_agent(name));
        of_keys.into_iter().chain(of_servers).chain(of_marks).collect()
    }

    /// `behind` names the MCP server that the sidecar stands in front of, if it does.
    pub(crate) fn validate_for_sidecar(&self, behind: Option<&str>, has_egress: bool) -> Checked {
        self.validate_models_for_sidecar(has_egress)?;
        self.tools.validate_for_sidecar(has_egress)?;
        if behind.is_some_and(|name| !self.mcp_servers.contains_key(name)) {
            return Err(Problem::new("sidecar.mcp_server", "must name an entry of `ai.mcp_servers`"));
        }
        for (name, server) in self.mcp_servers.iter().filter(|_| !has_egress) {
            let is_behind = behind == Some(name);
            refuse_unused(
                "ai.mcp_servers",
                &[(name, !is_behind)],
                "in a sidecar, unless it has `sidecar.egress` or `sidecar.mcp_server` names it",
            )?;
            if server.needs_person() {
                let rule =
                    "cannot be set for the server behind a sidecar, whose card is listed for no person";
                return Err(Problem::new(format!("ai.mcp_servers.{name}.person_token"), rule));
            }
        }
        Ok(())
    }

    pub(crate) fn mcp_server(&self, name: &str, directory: &Path) -> Option<weave_ai::McpServer> {
        // Reading has checked the section.
        self.mcp_servers.get(name)?.build(name, directory).ok()
    }

    fn with_providers(&self, directory: &Path) -> Checked<weave_ai::Ai> {
        let mut ai = weave_ai::Ai::default();
        for (name, provider) in &self.providers {
            ai = provider.add_to(ai, name, &format!("ai.providers.{name}"), directory)?;
        }
        let Self { base_url, api_key_file, api_key_env, .. } = self;
        let keys = [
            ("base_url", base_url.is_some()),
            ("api_key_file", api_key_file.is_some()),
            ("api_key_env", api_key_env.is_some()),
            ("allow_http", self.allow_http),
            ("ca_cert_path", self.ca_cert_path.is_some()),
        ];
        let Some(model) = &self.model else {
            return refuse_unused("ai", &keys, "without `model`").map(|()| ai);
        };
        match model.trim().split_once('/') {
            Some((name, _)) if self.providers.contains_key(name) => {
                refuse_unused("ai", &keys, &format!("beside `providers.{name}`")).map(|()| ai)
            }
            Some((name, _)) if weave_ai::Provider::built_in(name).is_some() => {
                Provider::of_model(self).add_to(ai, name, "ai", directory)
            }
            _ => Ok(ai),
        }
    }

    fn with_limits(&self, ai: weave_ai::Ai) -> Checked<weave_ai::Ai> {
        if self.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            return Err(Problem::new("ai.temperature", "must be from 0 to 2"));
        }
        let ai = self.temperature.into_iter().fold(ai, weave_ai::Ai::temperature);
        let ai = self.timeout_seconds.iter().fold(ai, |ai, limit| ai.timeout(limit.0));
        let ai = self.retries.iter().fold(ai, |ai, count| ai.retries(count.size()));
        let ai = self.repairs.iter().fold(ai, |ai, count| ai.repairs(count.size()));
        let ai = self.max_tokens.iter().fold(ai, |ai, count| ai.max_tokens(count.0));
        let ai = self.max_cost_cents.iter().fold(ai, |ai, cents| ai.max_cost_cents(cents.0.into()));
        Ok(self.daily_budget_cents.iter().fold(ai, |ai, cents| ai.daily_budget_cents(cents.0.into())))
    }

    /// Every call would fail.
    fn require_prices(&self) -> Checked {
        let is_limited = self.max_cost_cents.or(self.daily_budget_cents).is_some();
        let mut models = self.model.iter().chain(&self.fallback_models);
        match models
            .find(|model| is_limited && self.prices.get(model.trim()).is_none_or(|rate| rate.input.is_none()))
        {
            Some(model) => Err(Problem::new(
                "ai.prices",
                format!("a limit on cost needs the price of {model}, by tokens"),
            )),
            None => Ok(()),
        }
    }
}

impl Rate {
    fn price(&self, key: &str) -> Checked<Price> {
        match *self {
            Self { input: Some(input), output: Some(output), second: None } => {
                Price::per_million_tokens(input, output)
            }
            Self { input: None, output: None, second: Some(price) } => Price::per_second(price),
            _ => {
                return Err(Problem::new(
                    format!("ai.{key}"),
                    "needs `input` and `output`, or else `second`",
                ));
            }
        }
        .map_err(at(key))
    }
}

/// An empty section still gives the agent the built-in providers.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Ai>, D::Error> {
    section(deserializer).map(Some)
}

/// An address that was left empty must not fall back to the hosted one.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

fn at(key: &str) -> impl Fn(AiError) -> Problem {
    move |error| Problem::new(format!("ai.{key}"), error)
}
