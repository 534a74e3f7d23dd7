//! `peers.NAME.external`: a peer that has no SPIFFE identity.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::{ExchangeToken, ExternalPeer};
use weave_id::TrustDomain;

use super::secret;
use crate::config::problem::{Checked, Problem, refuse_unused};

const DEFAULT_API_KEY_HEADER: &str = "X-API-Key";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct External {
    /// The peer's HTTPS URL; its card is beneath it.
    url: Option<String>,
    /// The file that holds a bearer token.
    bearer_token_file: Option<PathBuf>,
    /// The name of the variable that holds a bearer token.
    bearer_token_env: Option<String>,
    /// The header that carries the API key. Default: X-API-Key.
    api_key_header: Option<String>,
    /// The file that holds an API key.
    api_key_file: Option<PathBuf>,
    /// The name of the variable that holds an API key.
    api_key_env: Option<String>,
    /// The audience under which a gateway gives the token of the person for whom a task runs, as its bearer token.
    person_token: Option<String>,
    /// A PEM file of the only CAs to trust for this peer. Default: the system's roots.
    ca_cert_path: Option<PathBuf>,
}

impl External {
    /// Reads no file.
    pub(super) fn peer(&self, name: &str, directory: &Path) -> Checked<ExternalPeer> {
        let section = format!("peers.{name}.external");
        let problem =
            |key, message: &dyn std::fmt::Display| Problem::new(format!("{section}.{key}"), message);
        self.validate_credential(&section)?;

        let url = self.url.as_ref().ok_or_else(|| problem("url", &"this key is required"))?;
        let mut peer = ExternalPeer::new(name, url).map_err(|error| problem("url", &error))?;
        if let Some(path) = &self.ca_cert_path {
            peer = peer.ca_cert_path(directory.join(path));
        }
        if let Some(token) = secret::source(directory, &self.bearer_token_file, &self.bearer_token_env) {
            peer = peer.bearer_token(token);
        }
        if let Some(key) = secret::source(directory, &self.api_key_file, &self.api_key_env) {
            let header = self.api_key_header.as_deref().unwrap_or(DEFAULT_API_KEY_HEADER);
            peer = peer.api_key(header, key).map_err(|error| problem("api_key_header", &error))?;
        }
        if let Some(audience) = &self.person_token {
            ExchangeToken::check_audience(audience).map_err(|rule| problem("person_token", &rule))?;
            peer = peer.person_token(audience);
        }
        Ok(peer)
    }

    fn validate_credential(&self, section: &str) -> Checked {
        let sources = [
            ("bearer_token_file", self.bearer_token_file.is_some()),
            ("bearer_token_env", self.bearer_token_env.is_some()),
            ("api_key_file", self.api_key_file.is_some()),
            ("api_key_env", self.api_key_env.is_some()),
            ("person_token", self.person_token.is_some()),
        ];
        if let Some(first) = sources.iter().position(|(_, is_set)| *is_set) {
            let circumstance = format!("beside `{}`; a peer gets one credential", sources[first].0);
            refuse_unused(section, &sources[first + 1..], &circumstance)?;
        }
        let lacks_key = self.api_key_file.is_none() && self.api_key_env.is_none();
        let header = [("api_key_header", lacks_key && self.api_key_header.is_some())];
        refuse_unused(section, &header, "without `api_key_file` or `api_key_env`")?;

        secret::validate_variable(&format!("{section}.bearer_token_env"), &self.bearer_token_env)?;
        secret::validate_variable(&format!("{section}.api_key_env"), &self.api_key_env)
    }
}

/// Keeps workloads out of the external peers' domain, so that policy can tell the two apart.
pub(super) fn refuse_reserved(key: &str, domain: &TrustDomain) -> Checked {
    if domain.as_str() == ExternalPeer::TRUST_DOMAIN {
        return Err(Problem::new(
            key,
            format!("{domain} is reserved for peers that have no SPIFFE identity"),
        ));
    }
    Ok(())
}
