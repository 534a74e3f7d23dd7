//! Agents that have no SPIFFE identity, reached over ordinary HTTPS.

use std::path::PathBuf;

use http::{HeaderName, HeaderValue, header};
use rustls::pki_types::CertificateDer;
use url::Url;
use weave_id::SpiffeId;

use crate::SecretSource;

/// An agent that has no SPIFFE identity, for [`Roster::with_external`](crate::Roster::with_external).
///
/// It proves its host name with an ordinary certificate, and is never shown our SVID.
///
/// ```
/// use weave_guard::{ExternalPeer, SecretSource};
///
/// let peer = ExternalPeer::new("translator", "https://agents.example.com/translator")?
///     .bearer_token(SecretSource::file("/run/secrets/translator"));
/// assert_eq!(peer.id().as_str(), "spiffe://external.invalid/peer/translator");
/// # Ok::<(), weave_guard::ExternalError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ExternalPeer {
    name: String,
    id: SpiffeId,
    url: Url,
    credential: Option<Credential>,
    person_audience: Option<String>,
    ca_cert_path: Option<PathBuf>,
}

#[derive(Debug, Clone)]
struct Credential {
    header: HeaderName,
    prefix: &'static str,
    secret: SecretSource,
}

/// Why an external peer cannot be called as described. No message holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExternalError {
    /// The name cannot be part of an ID.
    #[error("a name has only letters, digits, dots, dashes and underscores")]
    Name,
    /// The URL is not one that a credential may go to.
    #[error("the URL {0}")]
    Url(&'static str),
    /// The header cannot carry an API key.
    #[error("the header must be one such as X-API-Key, which HTTP and A2A do not use themselves")]
    Header,
    /// The token or key cannot be had.
    #[error("no credential: {0}")]
    Credential(String),
    /// The file of CA certificates cannot be used.
    #[error("no CA certificates: {0}")]
    Roots(String),
}

impl ExternalPeer {
    /// The trust domain of every external peer's ID. No workload may have it.
    pub const TRUST_DOMAIN: &str = "external.invalid";

    /// The agent whose card is beneath the `https` URL `url`. It gets no credential unless given one.
    pub fn new(name: &str, url: &str) -> Result<Self, ExternalError> {
        let id = format!("spiffe://{}/peer/{name}", Self::TRUST_DOMAIN).parse().ok();
        Ok(Self {
            name: name.to_owned(),
            id: id.filter(|_| !name.contains('/')).ok_or(ExternalError::Name)?,
            url: base_url(url).map_err(ExternalError::Url)?,
            credential: None,
            person_audience: None,
            ca_cert_path: None,
        })
    }

    /// Sends `Authorization: Bearer TOKEN`, in place of any other credential.
    #[must_use]
    pub fn bearer_token(self, token: SecretSource) -> Self {
        let credential = Credential { header: header::AUTHORIZATION, prefix: "Bearer ", secret: token };
        Self { credential: Some(credential), person_audience: None, ..self }
    }

    /// Sends `key` as the value of `header`, in place of any other credential.
    pub fn api_key(self, header: &str, key: SecretSource) -> Result<Self, ExternalError> {
        let header = HeaderName::try_from(header).ok().filter(is_free).ok_or(ExternalError::Header)?;
        let credential = Credential { header, prefix: "", secret: key };
        Ok(Self { credential: Some(credential), person_audience: None, ..self })
    }

    /// Sends a bearer token for `audience` of the person for whom a task runs, in place of any other credential. Their
    /// gateway gives it. The peer's card is read with no credential, since all people share it.
    #[must_use]
    pub fn person_token(self, audience: impl Into<String>) -> Self {
        Self { credential: None, person_audience: Some(audience.into()), ..self }
    }

    /// The audience of its [people's tokens](Self::person_token), if it takes those.
    pub fn person_audience(&self) -> Option<&str> {
        self.person_audience.as_deref()
    }

    /// Trusts only the CA certificates in this PEM file, in place of the system's.
    #[must_use]
    pub fn ca_cert_path(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_cert_path: Some(path.into()), ..self }
    }

    /// What stands for it in policy and audit: `spiffe://external.invalid/peer/NAME`.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// Its name in calls and in policy.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its URL, normalised and with no slash at the end.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// Its URL, parsed.
    pub fn base_url(&self) -> &Url {
        &self.url
    }

    /// Reads the credential and the CA certificates as a call would, but opens no socket.
    pub fn check(&self) -> Result<(), ExternalError> {
        self.credential()?;
        self.roots().map(drop)
    }

    /// Reads the header that authenticates us to it, if there is one. This may block.
    pub fn credential(&self) -> Result<Option<(HeaderName, HeaderValue)>, ExternalError> {
        let Some(Credential { header, prefix, secret }) = &self.credential else { return Ok(None) };
        Ok(Some((header.clone(), secret.header_value(prefix).map_err(ExternalError::Credential)?)))
    }

    /// Reads the CA certificates that it is verified by, unless those are the system's. This may block.
    pub fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>, ExternalError> {
        let roots = self.ca_cert_path.as_deref().map(weave_identity::read_certificates).transpose();
        roots.map_err(|error| ExternalError::Roots(error.to_string()))
    }
}

fn base_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).map_err(|_| "must be like https://agents.example.com/translator")?;
    if url.scheme() != "https" {
        return Err("must start with https://, since anything else would expose the calls");
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
        return Err("must have no user, password, query or fragment, since policy and audit read it");
    }
    if url.path().contains("/.well-known/") {
        return Err("must be the agent's, not its card's: leave out /.well-known/ and what follows");
    }
    Ok(url)
}

fn is_free(header: &HeaderName) -> bool {
    let name = header.as_str();
    let is_taken = matches!(
        name,
        "host" | "accept" | "connection" | "te" | "transfer-encoding" | "idempotency-key" | "last-event-id"
    );
    !is_taken && !["content-", "a2a-", "x-a2a-"].iter().any(|owned| name.starts_with(owned))
}
