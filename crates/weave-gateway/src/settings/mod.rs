//! What a gateway is told, and the checks on it that need no network.

mod exchange;

use std::{collections::BTreeMap, net::SocketAddr};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use reqwest::Url;
use weave_client::plain_http;
use weave_guard::SecretSource;
use weave_id::{Principal, SpiffeId, User};

pub use self::exchange::{AudienceSettings, ExchangeSettings};
use crate::{
    Error,
    oauth::{OWN_PARAMETERS, SignIn},
    tls::{Certificate, Tls},
    vault::SealingKey,
};

/// The settings of a [`Gateway`](crate::Gateway).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GatewaySettings {
    /// Where people's requests are taken.
    pub listen: SocketAddr,
    /// The origin under which people reach it, such as `https://agents.example.org`. Needed with TLS.
    pub public_url: Option<String>,
    /// What keeps tokens secret on their way here.
    pub tls: Tls,
    /// Whose tokens are taken.
    pub issuers: Vec<IssuerSettings>,
    /// The people to whom the console shows the fleet. The hub and the agents still decide for themselves.
    pub operators: Vec<Principal>,
    /// The hub that the console shows.
    pub hub: Option<SpiffeId>,
    /// How many connections may be open; 10,000 by default.
    pub max_connections: usize,
    /// Seals the tokens that are kept for an [exchange](IssuerSettings::exchange): 32 or more random characters, the
    /// same at every replica.
    pub sealing_key: Option<SecretSource>,
}

/// An OpenID Connect issuer whose access tokens are JWTs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct IssuerSettings {
    /// What policy calls it. It is part of each person's name, so it must not change.
    pub name: String,
    /// Its issuer identifier.
    pub url: String,
    /// What a token's `aud` must hold.
    pub audience: String,
    /// The claim with a person's groups, `groups` by default. Dots lead into objects.
    pub groups_claim: String,
    /// The signature algorithms that are taken. By default they are all that use a public key.
    pub algorithms: Vec<String>,
    /// Takes only tokens of the type `at+jwt`, as RFC 9068 has them.
    pub require_at_jwt: bool,
    /// The client that signs people in to the console.
    pub client_id: Option<String>,
    /// That client's secret, if it has one.
    pub client_secret: Option<SecretSource>,
    /// The client of `weave login`. By default it is the console's, if that has no secret.
    pub login_client_id: Option<String>,
    /// What those clients ask for; `openid`, `profile` and `email` by default.
    pub scopes: Vec<String>,
    /// More parameters of their requests, such as `resource`.
    pub parameters: BTreeMap<String, String>,
    /// The outside services at which agents may act for its people. Without this, no token of theirs is stored.
    pub exchange: Option<ExchangeSettings>,
}

impl GatewaySettings {
    /// A gateway on a loopback address, with no operators.
    pub fn new(listen: SocketAddr, issuers: impl IntoIterator<Item = IssuerSettings>) -> Self {
        Self {
            listen,
            public_url: None,
            tls: Tls::Loopback,
            issuers: issuers.into_iter().collect(),
            operators: Vec::new(),
            hub: None,
            max_connections: 10_000,
            sealing_key: None,
        }
    }

    /// Makes every check that needs no file.
    pub fn check(&self) -> Result<(), Error> {
        if self.tls == Tls::Loopback && !self.listen.ip().is_loopback() {
            let rule = "is beyond loopback, where tokens could be read on the way; set `certificate_path` and \
                `private_key_path`, or `tls_ends_before: true`";
            return Err(Error::setting("listen", rule));
        }
        self.public_origin()?;
        if self.issuers.is_empty() {
            return Err(Error::setting("issuers", "must name at least one"));
        }
        for (index, issuer) in self.issuers.iter().enumerate() {
            issuer.check()?;
            let is_same = |other: &&IssuerSettings| other.name == issuer.name || other.is_called(&issuer.url);
            if let Some(other) = self.issuers[..index].iter().find(is_same) {
                let problem = format!("is also that of `{}`, so one person would count as two", other.name);
                return Err(issuer.wrong("url", problem));
            }
        }
        self.check_exchanges()?;
        match self.operators.iter().find(|operator| !self.issuers.iter().any(|it| operator.is_of(&it.name))) {
            Some(operator) => Err(Error::setting(
                "console.operators",
                format!(
                    "has `{operator}`, which is no group:ISSUER/NAME or user:ISSUER/SUBJECT of a listed issuer"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Reads the certificate, the sealing key and the client secrets.
    pub fn check_files(&self) -> Result<(), Error> {
        Certificate::of(&self.tls)?;
        if let Some(key) = &self.sealing_key {
            SealingKey::read(key).map_err(|problem| Error::setting("sealing_key", problem))?;
        }
        for IssuerSettings { name, client_secret, exchange, .. } in &self.issuers {
            let exchanging = exchange.iter().map(|exchange| (".exchange", &exchange.client_secret));
            for (section, secret) in client_secret.iter().map(|secret| ("", secret)).chain(exchanging) {
                secret
                    .read()
                    .map_err(|problem| Error::setting(format!("issuers.{name}{section}"), problem))?;
            }
        }
        Ok(())
    }

    /// `public_url` as a browser writes it in `Origin`.
    pub(crate) fn public_origin(&self) -> Result<Option<String>, Error> {
        let wrong = |problem| Err(Error::setting("public_url", problem));
        let Some(text) = &self.public_url else {
            return match self.tls {
                Tls::Loopback => Ok(None),
                _ => wrong("is required with TLS, since cards and sign-ins must name the gateway"),
            };
        };
        match Url::parse(text).ok().filter(plain_http::is_private) {
            None => wrong("must be an https:// URL, or an http:// one on loopback"),
            Some(url) if !plain_http::is_origin(&url) => wrong("must end after the host and port"),
            Some(url) if url.scheme() == "http" && matches!(self.tls, Tls::Files { .. }) => {
                wrong("must start with https://, since the gateway has a certificate")
            }
            Some(url) => Ok(Some(url.origin().ascii_serialization())),
        }
    }
}

impl IssuerSettings {
    /// An issuer whose people bring their own tokens. For the console and `weave login`, set a `client_id` too.
    pub fn new(name: impl Into<String>, url: impl Into<String>, audience: impl Into<String>) -> Self {
        let algorithms = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
        Self {
            name: name.into(),
            url: url.into(),
            audience: audience.into(),
            groups_claim: "groups".into(),
            algorithms: algorithms.map(String::from).into(),
            require_at_jwt: false,
            client_id: None,
            client_secret: None,
            login_client_id: None,
            scopes: ["openid", "profile", "email"].map(String::from).into(),
            parameters: BTreeMap::new(),
            exchange: None,
        }
    }

    pub(crate) fn is_called(&self, identifier: &str) -> bool {
        crate::oauth::is_same_issuer(&self.url, identifier)
    }

    pub(crate) fn is_audience_a_client(&self) -> bool {
        self.client_id.iter().chain(&self.login_client_id).any(|client| *client == self.audience)
    }

    pub(crate) fn allowed_algorithms(&self) -> Result<Vec<Algorithm>, Error> {
        let parse =
            |name: &String| name.parse().ok().filter(|it: &Algorithm| it.family() != AlgorithmFamily::Hmac);
        let parsed: Option<Vec<_>> = self.algorithms.iter().map(parse).collect();
        let rule = "must list algorithms that use a public key, such as RS256 or ES256";
        parsed.filter(|all| !all.is_empty()).ok_or_else(|| self.wrong("algorithms", rule))
    }

    /// How the client with that ID signs people in.
    pub(crate) fn sign_in(&self, client_id: &str) -> SignIn {
        SignIn {
            issuer: self.name.clone(),
            url: self.url.clone(),
            client_id: client_id.to_owned(),
            scopes: self.scopes.clone(),
            parameters: self.parameters.clone(),
        }
    }

    /// How a program on a person's machine, which can keep no secret, signs them in.
    pub(crate) fn public_sign_in(&self) -> Option<SignIn> {
        let consoles = self.client_id.as_ref().filter(|_| self.client_secret.is_none());
        Some(self.sign_in(self.login_client_id.as_ref().or(consoles)?))
    }

    fn check(&self) -> Result<(), Error> {
        User::new(&self.name, "anyone").map_err(|error| Error::setting("issuers", error))?;
        let is_plain =
            |url: &Url| plain_http::is_private(url) && url.query().is_none() && url.fragment().is_none();
        if !Url::parse(&self.url).is_ok_and(|url| is_plain(&url)) || self.url.trim() != self.url {
            return Err(
                self.wrong("url", "must be an https:// URL with no query, or an http:// one on loopback")
            );
        }
        if self.url.contains("/.well-known/") {
            return Err(self.wrong("url", "must be the issuer itself, and end before /.well-known/"));
        }
        for (key, value) in [("audience", &self.audience), ("groups_claim", &self.groups_claim)] {
            if value.trim().is_empty() {
                return Err(self.wrong(key, "must not be empty"));
            }
        }
        if self.client_secret.is_some() && self.client_id.is_none() {
            return Err(self.wrong("client_id", "is required beside a client secret"));
        }
        if let Some(name) = self.parameters.keys().find(|name| OWN_PARAMETERS.contains(&name.as_str())) {
            return Err(self.wrong("parameters", format!("has `{name}`, which the sign-in sets itself")));
        }
        self.allowed_algorithms().map(drop)
    }

    fn wrong(&self, key: &str, problem: impl ToString) -> Error {
        Error::setting(format!("issuers.{}.{key}", self.name), problem)
    }
}
