//! `gateway`: where people who have signed in call agents.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use weave_client::plain_http::listening_address;
use weave_gateway::{AudienceSettings, ExchangeSettings, GatewaySettings, IssuerSettings, Tls};
use weave_id::Principal;

use super::secret;
use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, section},
};

const DEFAULT_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 8444);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Gateway {
    /// The address and port that take people's requests. Default: 127.0.0.1:8444.
    listen: Option<String>,
    /// The URL under which people reach it, such as `https://agents.example.org`. Required with TLS.
    public_url: Option<String>,
    /// A PEM file with the certificate that browsers see, and its intermediates.
    certificate_path: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    private_key_path: Option<PathBuf>,
    /// Says that a load balancer ends TLS, so that plain HTTP may be served beyond loopback. Default: false.
    tls_ends_before: Option<bool>,
    /// How many connections may be open. Default: 10,000.
    max_connections: Option<Count>,
    /// The file that holds the key under which people's tokens are stored. Required with an `exchange`.
    sealing_key_file: Option<PathBuf>,
    /// The name of the variable that holds that key.
    sealing_key_env: Option<String>,
    /// Whose access tokens are taken, by the name that stands for each in policy. Required.
    #[serde(deserialize_with = "section")]
    issuers: BTreeMap<String, Entry>,
    /// The console at `/_console/`.
    #[serde(deserialize_with = "section")]
    console: Console,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Entry(#[serde(deserialize_with = "section")] Issuer);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Issuer {
    /// Its issuer identifier, as in a token's `iss`. Required.
    url: Option<String>,
    /// What a token's `aud` must hold. Required.
    audience: Option<String>,
    /// The claim with a person's groups. Dots lead into objects. Default: groups.
    groups_claim: Option<String>,
    /// The signature algorithms that are taken. Default: all that use a public key.
    algorithms: Option<Vec<String>>,
    /// Takes only tokens of the type `at+jwt`. Default: false.
    require_at_jwt: Option<bool>,
    /// The client that signs people in to the console. Default: none, and so no console.
    client_id: Option<String>,
    /// The file that holds that client's secret, if it has one.
    client_secret_file: Option<PathBuf>,
    /// The name of the variable that holds it.
    client_secret_env: Option<String>,
    /// The public client of `weave login`. Default: `client_id`, if that has no secret.
    login_client_id: Option<String>,
    /// What those clients ask for. Default: openid, profile and email.
    scopes: Option<Vec<String>>,
    /// More parameters of a sign-in, such as `resource`.
    #[serde(deserialize_with = "section")]
    parameters: BTreeMap<String, String>,
    /// The outside services at which agents may act for its people. Default: none, and no token is stored.
    exchange: Option<Exchange>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Exchange {
    /// The confidential client that exchanges tokens. Required.
    client_id: Option<String>,
    /// The file that holds that client's secret.
    client_secret_file: Option<PathBuf>,
    /// The name of the variable that holds it.
    client_secret_env: Option<String>,
    /// The services, each under the audience that the issuer knows it by. Required.
    #[serde(deserialize_with = "section")]
    audiences: BTreeMap<String, AudienceEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct AudienceEntry(#[serde(deserialize_with = "section")] Audience);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Audience {
    /// The scopes that are asked for. Default: none, so the issuer chooses.
    scopes: Option<Vec<String>>,
    /// The service's URI, for an issuer that wants a `resource`. Default: none.
    resource: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Console {
    /// Who is shown the fleet, each as group:ISSUER/NAME or user:ISSUER/SUBJECT. Others see only their approvals.
    operators: Option<Vec<Parsed<Principal>>>,
}

impl Gateway {
    pub(crate) fn settings(&self, directory: &Path) -> Checked<GatewaySettings> {
        let issuers = self.issuers.iter().map(|(name, Entry(issuer))| issuer.settings(name, directory));
        let mut settings = GatewaySettings::new(self.address()?, issuers.collect::<Checked<Vec<_>>>()?);
        settings.public_url.clone_from(&self.public_url);
        settings.tls = self.tls(directory)?;
        settings.operators = self.console.operators.iter().flatten().map(|it| it.0.clone()).collect();
        settings.max_connections = self.max_connections.map_or(settings.max_connections, Count::size);
        settings.sealing_key = secret::optional(
            "gateway",
            "sealing_key",
            directory,
            &self.sealing_key_file,
            &self.sealing_key_env,
        )?;
        settings.check().map_err(problem_of)?;
        Ok(settings)
    }

    pub(super) fn validate(&self, server: SocketAddr) -> Checked {
        let listen = self.settings(Path::new(""))?.listen;
        let overlaps =
            listen.ip() == server.ip() || listen.ip().is_unspecified() || server.ip().is_unspecified();
        match overlaps && listen.port() == server.port() && listen.port() != 0 {
            true => Err(Problem::new("gateway.listen", "must have another port than `server.port`")),
            false => Ok(()),
        }
    }

    fn address(&self) -> Checked<SocketAddr> {
        let Some(text) = &self.listen else { return Ok(DEFAULT_ADDRESS.into()) };
        let rule = "must be an IP address and a port, such as 127.0.0.1:8444";
        listening_address(text).ok_or_else(|| Problem::new("gateway.listen", rule))
    }

    fn tls(&self, directory: &Path) -> Checked<Tls> {
        match (&self.certificate_path, &self.private_key_path, self.tls_ends_before.unwrap_or(false)) {
            (None, None, false) => Ok(Tls::Loopback),
            (None, None, true) => Ok(Tls::EndsBefore),
            (_, _, true) => Err(Problem::new("gateway.tls_ends_before", "has no place beside a certificate")),
            (Some(certificate), Some(private_key), _) => Ok(Tls::Files {
                certificate: directory.join(certificate),
                private_key: directory.join(private_key),
            }),
            (Some(_), None, _) => {
                Err(Problem::new("gateway.private_key_path", "is required beside a certificate"))
            }
            (None, Some(_), _) => Err(Problem::new("gateway.certificate_path", "is required beside a key")),
        }
    }
}

impl Issuer {
    fn settings(&self, name: &str, directory: &Path) -> Checked<IssuerSettings> {
        let section = format!("gateway.issuers.{name}");
        let required = |key, value: &Option<String>| {
            value.clone().ok_or_else(|| Problem::new(format!("{section}.{key}"), "this key is required"))
        };
        let mut settings =
            IssuerSettings::new(name, required("url", &self.url)?, required("audience", &self.audience)?);
        settings.groups_claim = self.groups_claim.clone().unwrap_or(settings.groups_claim);
        settings.algorithms = self.algorithms.clone().unwrap_or(settings.algorithms);
        settings.scopes = self.scopes.clone().unwrap_or(settings.scopes);
        settings.require_at_jwt = self.require_at_jwt.unwrap_or(false);
        settings.client_id.clone_from(&self.client_id);
        settings.login_client_id.clone_from(&self.login_client_id);
        settings.parameters.clone_from(&self.parameters);
        settings.client_secret = secret::optional(
            &section,
            "client_secret",
            directory,
            &self.client_secret_file,
            &self.client_secret_env,
        )?;
        let exchange =
            self.exchange.as_ref().map(|it| it.settings(&format!("{section}.exchange"), directory));
        settings.exchange = exchange.transpose()?;
        Ok(settings)
    }
}

impl Exchange {
    fn settings(&self, section: &str, directory: &Path) -> Checked<ExchangeSettings> {
        let Self { client_id, client_secret_file, client_secret_env, audiences } = self;
        let missing = || Problem::new(format!("{section}.client_id"), "this key is required");
        let mut settings = ExchangeSettings::new(
            client_id.as_ref().ok_or_else(missing)?,
            secret::required(section, "client_secret", directory, client_secret_file, client_secret_env)?,
        );
        for (name, AudienceEntry(Audience { scopes, resource })) in audiences {
            let mut audience = AudienceSettings::default();
            (audience.scopes, audience.resource) = (scopes.clone().unwrap_or_default(), resource.clone());
            settings.audiences.insert(name.clone(), audience);
        }
        Ok(settings)
    }
}

pub(crate) fn problem_of(error: weave_gateway::Error) -> Problem {
    match error {
        // The setting is a pair of keys here.
        weave_gateway::Error::Setting { key, problem, .. } if key == "sealing_key" => {
            Problem::new("gateway", format!("the key in `sealing_key_file` or `sealing_key_env` {problem}"))
        }
        weave_gateway::Error::Setting { key, problem, .. } => Problem::new(format!("gateway.{key}"), problem),
        other => Problem::new("gateway", other),
    }
}

/// A section whose keys were all commented out lacks its issuers.
pub(super) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Gateway>, D::Error> {
    section(deserializer).map(Some)
}
