//! Signs a person in at an issuer: by browser, with the authorization code flow and PKCE, or by device code.
//!
//! ID tokens are never read. Who has signed in is what the gateway finds in the access token.

mod device;
mod discovery;
mod exchange;
mod http;

use std::{collections::BTreeMap, fmt, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weave_guard::SecretSource;

pub use self::{device::DeviceCode, discovery::sign_ins};
pub(crate) use self::{
    discovery::{Endpoints, METADATA_PATH, ResourceMetadata, discovery_url, is_same_issuer},
    exchange::{ACCESS_TOKEN_TYPE, Issued},
    http::Http,
};
use crate::Error;

/// What [`SignIn::parameters`] may not replace.
pub(crate) const OWN_PARAMETERS: &[&str] = &[
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "max_age",
    "prompt",
    "redirect_uri",
    "response_type",
    "scope",
    "state",
];

/// How to sign in at one of a gateway's issuers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignIn {
    /// The issuer's name at the gateway.
    pub issuer: String,
    /// Its issuer identifier.
    pub url: String,
    /// The client to sign in with.
    pub client_id: String,
    /// What to ask for.
    pub scopes: Vec<String>,
    /// More parameters that the issuer wants.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// A client of one issuer.
#[derive(Debug, Clone)]
pub struct Client {
    sign_in: SignIn,
    secret: Option<SecretSource>,
    endpoints: Arc<Endpoints>,
    http: Http,
}

/// A sign-in by browser that has begun.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authorization {
    /// Where to send the browser.
    #[serde(skip)]
    pub url: String,
    /// What the browser must bring back as `state`.
    pub state: String,
    verifier: String,
    redirect_uri: String,
}

/// What a sign-in or a refresh gives. `Debug` hides the tokens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    /// For the gateway.
    pub access_token: String,
    /// For the next refresh. After a refresh that gives none, the old one stays good.
    #[serde(default)]
    pub refresh_token: Option<String>,
    /// How many seconds the access token lasts.
    #[serde(default)]
    pub expires_in: Option<u64>,
}

impl Client {
    /// Reads the issuer's discovery document.
    pub async fn discover(sign_in: &SignIn) -> Result<Self, Error> {
        let http = Http::to(&sign_in.url)?;
        Ok(Self::new(sign_in.clone(), None, Endpoints::of(&http, &sign_in.url).await?.into(), http))
    }

    pub(crate) fn new(
        sign_in: SignIn,
        secret: Option<SecretSource>,
        endpoints: Arc<Endpoints>,
        http: Http,
    ) -> Self {
        Self { sign_in, secret, endpoints, http }
    }

    /// Begins a sign-in by browser. With `fresh` the person must prove who they are, even if the issuer knows them.
    pub fn authorization(&self, redirect_uri: &str, fresh: bool) -> Result<Authorization, Error> {
        let (state, verifier) = (random_text()?, random_text()?);
        let mut url = self.http.url("authorization_endpoint", &self.endpoints.authorization_endpoint)?;
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.sign_in.client_id)
            .append_pair("redirect_uri", redirect_uri)
            .append_pair("scope", &self.sign_in.scopes.join(" "))
            .append_pair("state", &state)
            .append_pair("code_challenge", &challenge_of(&verifier))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs([("prompt", "login"), ("max_age", "0")].into_iter().filter(|_| fresh))
            .extend_pairs(&self.sign_in.parameters);
        Ok(Authorization { url: url.into(), state, verifier, redirect_uri: redirect_uri.to_owned() })
    }

    /// The code in the query with which the browser has come back from `authorization`.
    pub fn code_in(&self, authorization: &Authorization, query: &str) -> Result<String, Error> {
        let given = |name| parameter(query, name);
        if given("state").as_ref() != Some(&authorization.state) {
            return Err(Error::refused("invalid_request", "the answer belongs to another sign-in"));
        }
        // RFC 9207. Otherwise one issuer could have the code of another sent to itself.
        let is_ours = match given("iss") {
            Some(issuer) => issuer == self.endpoints.issuer,
            None => !self.endpoints.authorization_response_iss_parameter_supported,
        };
        match (given("error"), given("code")) {
            (Some(code), _) => Err(Error::refused(&code, &given("error_description").unwrap_or_default())),
            (None, Some(code)) if is_ours => Ok(code),
            _ => Err(Error::refused("invalid_request", "the answer has no code of this issuer")),
        }
    }

    /// Ends a sign-in by browser.
    pub async fn redeem(&self, authorization: &Authorization, code: &str) -> Result<Tokens, Error> {
        let Authorization { verifier, redirect_uri, .. } = authorization;
        let proof = [("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_uri)];
        self.grant("authorization_code", &proof).await
    }

    /// Gets a new access token.
    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens, Error> {
        self.grant("refresh_token", &[("refresh_token", refresh_token)]).await
    }

    /// Ends a refresh token, if the issuer offers that.
    pub async fn revoke(&self, refresh_token: &str) -> Result<(), Error> {
        let endpoint @ Some(_) = &self.endpoints.revocation_endpoint else { return Ok(()) };
        let form = [("token", refresh_token), ("token_type_hint", "refresh_token")];
        self.post::<IgnoredAny>("revocation_endpoint", endpoint, &form).await.map(drop)
    }

    /// Where a browser signs out at the issuer too, if the issuer offers that.
    pub fn sign_out_url(&self) -> Option<String> {
        let mut url = self.http.url("end_session_endpoint", &self.endpoints.end_session_endpoint).ok()?;
        url.query_pairs_mut().append_pair("client_id", &self.sign_in.client_id);
        Some(url.into())
    }

    async fn grant(&self, kind: &str, proof: &[(&str, &str)]) -> Result<Tokens, Error> {
        // RFC 8707 wants it in both requests.
        let resource =
            self.sign_in.parameters.get("resource").map(|resource| ("resource", resource.as_str()));
        let form = [&[("grant_type", kind)], proof, resource.as_slice()].concat();
        self.post("token_endpoint", &self.endpoints.token_endpoint, &form).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        name: &str,
        endpoint: &Option<String>,
        form: &[(&str, &str)],
    ) -> Result<T, Error> {
        let secret = self.secret.as_ref().map(SecretSource::read).transpose().map_err(Error::Unavailable)?;
        self.http.post(self.http.url(name, endpoint)?, &self.sign_in.client_id, secret.as_deref(), form).await
    }
}

impl fmt::Debug for Authorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authorization").finish_non_exhaustive()
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").field("expires_in", &self.expires_in).finish_non_exhaustive()
    }
}

fn challenge_of(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

pub(crate) fn parameter(query: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// 256 bits that nobody can guess.
pub(crate) fn random_text() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::Unavailable("the system gives no random bytes".into()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
