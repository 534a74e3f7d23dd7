//! The documents in which an issuer and a gateway describe themselves.

use serde::{Deserialize, Serialize};

use super::{Http, SignIn};
use crate::Error;

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// What we use of an issuer's discovery document. [`Http::url`] checks each URL.
#[derive(Debug, Deserialize)]
pub(crate) struct Endpoints {
    pub(crate) issuer: String,
    pub(crate) jwks_uri: Option<String>,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) token_endpoint: Option<String>,
    pub(super) device_authorization_endpoint: Option<String>,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) end_session_endpoint: Option<String>,
    #[serde(default)]
    pub(super) authorization_response_iss_parameter_supported: bool,
}

/// A gateway's document, after RFC 9728.
#[derive(Serialize, Deserialize)]
pub(crate) struct ResourceMetadata {
    pub(crate) resource: String,
    #[serde(default)]
    pub(crate) authorization_servers: Vec<String>,
    #[serde(default)]
    pub(crate) bearer_methods_supported: Vec<String>,
    #[serde(default)]
    pub(crate) weave_sign_ins: Vec<SignIn>,
}

impl Endpoints {
    pub(crate) async fn of(http: &Http, issuer: &str) -> Result<Self, Error> {
        let url = http.url("discovery document", &Some(discovery_url(issuer)))?;
        let endpoints: Self = http.get(url).await?;
        if !is_same_issuer(&endpoints.issuer, issuer) {
            let named: String = endpoints.issuer.chars().take(200).collect();
            return Err(Error::Unavailable(format!("the issuer at {issuer} calls itself {named:?}")));
        }
        Ok(endpoints)
    }
}

/// How a program on a person's machine can sign in to the gateway at `gateway_url`.
pub async fn sign_ins(gateway_url: &str) -> Result<Vec<SignIn>, Error> {
    let (http, origin) = (Http::to(gateway_url)?, gateway_url.trim_end_matches('/'));
    let metadata: ResourceMetadata =
        http.get(http.url("metadata", &Some([origin, METADATA_PATH].concat()))?).await?;
    // Otherwise any server could copy a gateway's document, and be sent tokens for that gateway.
    if !http.is_at(&metadata.resource) {
        let named: String = metadata.resource.chars().take(200).collect();
        return Err(Error::Unavailable(format!(
            "the gateway at {origin} calls itself {named:?}; use that URL"
        )));
    }
    for sign_in in &metadata.weave_sign_ins {
        http.url("issuer", &Some(sign_in.url.clone()))?;
    }
    Ok(metadata.weave_sign_ins)
}

pub(crate) fn discovery_url(issuer: &str) -> String {
    format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))
}

/// Some issuers end their identifier with a slash, which people do not type.
pub(crate) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}
