//! Where a partner's bundle is served, and one request for it.

use std::{fmt, path::PathBuf, time::Duration};

use reqwest::{Certificate, Client, ClientBuilder, StatusCode, Url, redirect};
use rustls_pki_types::CertificateDer;
use weave_id::{SpiffeId, TrustDomain};

use crate::{Bundles, IdentityError, client_tls, error::describe, read_certificates, verifier};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

/// The SPIFFE bundle endpoint of a partner's trust domain.
#[derive(Clone)]
#[must_use]
pub struct BundleEndpoint {
    pub(super) domain: TrustDomain,
    pub(super) url: Url,
    pub(super) server: Option<SpiffeId>,
    web_roots: Option<PathBuf>,
}

impl BundleEndpoint {
    /// An endpoint whose certificate is for its host name, under the system's roots (the profile `https_web`).
    pub fn new(domain: TrustDomain, url: &str) -> Result<Self, IdentityError> {
        let is_usable =
            |url: &Url| url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
        match Url::parse(url).ok().filter(is_usable) {
            Some(url) => Ok(Self { domain, url, server: None, web_roots: None }),
            None => Err(IdentityError::BundleEndpoint(
                domain,
                "its URL must be https:// with no user name".into(),
            )),
        }
    }

    /// Trusts the CAs in this PEM file in place of the system's roots.
    pub fn web_roots(self, path: impl Into<PathBuf>) -> Self {
        Self { web_roots: Some(path.into()), ..self }
    }

    /// Expects an SVID for `id` instead (the profile `https_spiffe`). The provider must have a first bundle for
    /// the domain of that ID.
    pub fn served_by(self, id: SpiffeId) -> Self {
        Self { server: Some(id), ..self }
    }

    /// `bundles` are what a server with an SVID is verified by.
    pub(super) async fn fetch(&self, bundles: Bundles) -> Result<String, String> {
        let failed = |error: reqwest::Error| describe(&error.without_url());
        let client = self.client(bundles).map_err(|error| error.to_string())?.build().map_err(failed)?;
        let mut response = client.get(self.url.clone()).send().await.map_err(failed)?;
        if response.status() != StatusCode::OK {
            return Err(format!("it answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err("the bundle is over 1 MiB".to_owned());
            }
        }
        String::from_utf8(body).map_err(|_| "the answer is not text".to_owned())
    }

    fn client(&self, bundles: Bundles) -> Result<ClientBuilder, IdentityError> {
        // The federation standard allows redirects, if they stay on HTTPS.
        let client = Client::builder()
            .no_proxy()
            .https_only(true)
            .redirect(redirect::Policy::limited(3))
            .timeout(TIMEOUT);
        if let Some(id) = self.server.clone() {
            let verify = move |chain: &[CertificateDer<'_>]| verifier::verify(chain, &bundles, |_| true);
            return Ok(client.tls_backend_preconfigured(client_tls::expecting(id, verify)?));
        }
        let Some(path) = &self.web_roots else { return Ok(client) };
        Ok(client
            .tls_certs_only(read_certificates(path)?.iter().flat_map(|root| Certificate::from_der(root))))
    }
}

impl fmt::Debug for BundleEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BundleEndpoint").field("domain", &self.domain).finish_non_exhaustive()
    }
}
