//! `ai.providers.NAME`: a server of models.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_ai::{Ai, Protocol};

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    sections::secret,
    value::choice,
};

choice!(Api { OpenAi = "openai", Anthropic = "anthropic", Gemini = "gemini", Ollama = "ollama" });

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
pub(super) struct Provider {
    /// The API of a provider that is not built in. Default: openai.
    protocol: Option<Api>,
    /// An HTTPS URL, or an HTTP one on loopback. Required unless the provider is built in.
    #[serde(deserialize_with = "super::given")]
    base_url: Option<String>,
    /// The file that holds the key.
    api_key_file: Option<PathBuf>,
    /// The name of the variable that holds the key.
    pub(super) api_key_env: Option<String>,
    /// Allows plain HTTP beyond loopback, which exposes the prompts and the key. Default: false.
    allow_http: bool,
    /// A PEM file of the only CAs to trust for it. Default: the system's roots.
    ca_cert_path: Option<PathBuf>,
}

impl Provider {
    /// From the keys at the top of the section, which stand for those of the model's provider.
    pub(super) fn of_model(ai: &super::Ai) -> Self {
        Self {
            protocol: None,
            base_url: ai.base_url.clone(),
            api_key_file: ai.api_key_file.clone(),
            api_key_env: ai.api_key_env.clone(),
            allow_http: ai.allow_http,
            ca_cert_path: ai.ca_cert_path.clone(),
        }
    }

    pub(super) fn add_to(&self, ai: Ai, name: &str, section: &str, directory: &Path) -> Checked<Ai> {
        let url_key = format!("{section}.base_url");
        let provider = match (weave_ai::Provider::built_in(name), &self.base_url) {
            (Some(provider), url) => {
                refuse_unused(section, &[("protocol", self.protocol.is_some())], "for a built-in provider")?;
                url.iter().fold(provider, weave_ai::Provider::base_url)
            }
            (None, Some(url)) => weave_ai::Provider::new(name, self.protocol(), url),
            (None, None) => {
                return Err(Problem::new(
                    url_key,
                    "this key is required for a provider that is not built in",
                ));
            }
        };
        let key = secret::optional(section, "api_key", directory, &self.api_key_file, &self.api_key_env)?;
        let provider =
            key.into_iter().fold(provider, weave_ai::Provider::api_key).allow_http(self.allow_http);
        let provider =
            self.ca_cert_path.iter().fold(provider, |it, path| it.ca_cert_path(directory.join(path)));
        ai.provider(provider).map_err(|error| Problem::new(url_key, error))
    }

    fn protocol(&self) -> Protocol {
        match self.protocol {
            None | Some(Api::OpenAi) => Protocol::OpenAi,
            Some(Api::Anthropic) => Protocol::Anthropic,
            Some(Api::Gemini) => Protocol::Gemini,
            Some(Api::Ollama) => Protocol::Ollama,
        }
    }
}
