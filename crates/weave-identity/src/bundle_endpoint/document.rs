//! A SPIFFE bundle, as an endpoint serves it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls_pki_types::CertificateDer;
use serde::Deserialize;

use crate::certificate::Certificate;

const DEFAULT_REFRESH: Duration = Duration::from_secs(5 * 60);
/// A partner's hint must neither keep us busy nor put off a revocation for long.
const REFRESH_SECONDS: (u64, u64) = (1, 60 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Document {
    /// None at all revokes the trust domain.
    pub(super) roots: Vec<CertificateDer<'static>>,
    pub(super) sequence: Option<u64>,
    pub(super) refresh: Duration,
}

#[derive(Deserialize)]
struct KeySet {
    /// Go writes an empty list as `null`. A document without the member is no bundle.
    #[serde(deserialize_with = "Option::deserialize")]
    keys: Option<Vec<Key>>,
    spiffe_sequence: Option<u64>,
    spiffe_refresh_hint: Option<u64>,
}

#[derive(Deserialize)]
struct Key {
    #[serde(default, rename = "use")]
    purpose: String,
    #[serde(default)]
    x5c: Vec<String>,
}

impl Document {
    pub(super) fn parse(json: &str) -> Result<Self, String> {
        let set: KeySet = serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not a SPIFFE bundle: {error}"))?;
        let root = |key: &Key| {
            let der = BASE64_STANDARD.decode(key.x5c.first()?).ok()?;
            Certificate::parse(&der).is_ok().then(|| der.into())
        };
        let roots = set.keys.iter().flatten().filter(|key| key.purpose == "x509-svid").map(root);
        let hint = set.spiffe_refresh_hint.filter(|&seconds| seconds > 0);
        Ok(Self {
            roots: roots.collect::<Option<_>>().ok_or("a root in the bundle is not a certificate")?,
            sequence: set.spiffe_sequence,
            refresh: hint.map_or(DEFAULT_REFRESH, |it| {
                Duration::from_secs(it.clamp(REFRESH_SECONDS.0, REFRESH_SECONDS.1))
            }),
        })
    }
}
