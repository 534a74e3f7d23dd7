//! Checkpoints signed with an SVID.
//!
//! A CA drops its old roots from the bundle. So a checkpoint holds the root that it was signed under, and vouches
//! for the roots that its signer has trusted lately. Trust then runs from today's root back through the log.

use std::{collections::BTreeMap, time::SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use weave_authz::{CheckpointChecker, CheckpointSigner};
use weave_id::SpiffeId;
use weave_identity::{Bundles, Identity, Svid, certificate_pem};

use crate::jws::{self, UnverifiedJws};

const TYP: &str = "weave-audit-checkpoint+jwt";
const MAX_RECENT_ROOTS: usize = 16;

type Root = CertificateDer<'static>;

/// Signs the checkpoints of an [`AuditLog`](weave_authz::AuditLog) with an identity's SVID.
pub struct SvidSigner {
    identity: Identity,
    /// Roots of our domain, the most recently used last.
    recent_roots: Mutex<Vec<Root>>,
}

/// Believes the checkpoints of one ID, for an [`AuditVerifier`](weave_authz::AuditVerifier).
///
/// The certificate must have been valid at the checkpoint's time, so it may have expired since.
#[derive(Debug, Clone)]
pub struct ExpectedSigner {
    id: SpiffeId,
    bundles: Bundles,
    /// By their fingerprints.
    kept_roots: BTreeMap<String, Root>,
}

impl SvidSigner {
    /// A signer for a log that no agent or client signs.
    pub fn new(identity: Identity) -> Self {
        let bundles = identity.bundles();
        let roots = bundles.roots(identity.id().trust_domain()).iter().take(MAX_RECENT_ROOTS);
        Self { recent_roots: Mutex::new(roots.cloned().collect()), identity }
    }

    /// Finds the root of `svid`, which may just have left the bundle, and brings the recent roots up to date.
    fn root_of(&self, svid: &Svid, recent: &mut Vec<Root>) -> Option<Root> {
        let bundles = self.identity.bundles();
        let current = bundles.roots(svid.id().trust_domain());
        let is_own = |root: &&Root| only(svid.id(), root).verifies(svid.chain());
        let own = recent.iter().rev().chain(current).find(is_own).cloned();
        for root in current.iter().take(MAX_RECENT_ROOTS / 2).chain(&own) {
            recent.retain(|known| known != root);
            recent.push(root.clone());
        }
        recent.drain(..recent.len().saturating_sub(MAX_RECENT_ROOTS));
        own
    }
}

impl CheckpointSigner for SvidSigner {
    fn id(&self) -> &SpiffeId {
        self.identity.id()
    }

    fn sign(&self, claims: &Value) -> Result<String, String> {
        let svid = self.identity.svid().map_err(|error| error.to_string())?;
        let (mut claims, mut recent) = (claims.clone(), self.recent_roots.lock());
        claims["root"] = self.root_of(&svid, &mut recent).map(|root| STANDARD.encode(root)).into();
        claims["trusted_roots"] = recent.iter().map(|root| fingerprint(root)).collect();
        jws::sign(&svid, TYP, &claims).map_err(|error| error.to_string())
    }

    fn roots(&self) -> Vec<String> {
        self.recent_roots.lock().iter().map(certificate_pem).collect()
    }
}

impl ExpectedSigner {
    /// `bundles` holds the trusted roots of `id`'s trust domain. An earlier root counts too, if a later checkpoint
    /// vouches for it.
    pub fn new(id: SpiffeId, bundles: Bundles) -> Self {
        Self { id, bundles, kept_roots: BTreeMap::new() }
    }

    /// Falls back on the roots that the signer's host has kept. The report names those that were needed.
    #[must_use]
    pub fn with_kept_roots(self, roots: Vec<CertificateDer<'static>>) -> Self {
        Self { kept_roots: roots.into_iter().map(|root| (fingerprint(&root), root)).collect(), ..self }
    }

    fn open_under(&self, bundles: &Bundles, token: &str, time: SystemTime) -> Result<Value, String> {
        let UnverifiedJws { claims, chain, algorithm, signed, signature } =
            UnverifiedJws::of(TYP, token).map_err(|broken| format!("its signature {broken}"))?;
        let signer = (bundles.verify_past_jws(time, &chain, &algorithm, signed.as_bytes(), signature))
            .map_err(|error| error.to_string())?;
        if signer == self.id { Ok(claims) } else { Err(format!("its signer is {signer}, not {}", self.id)) }
    }
}

impl CheckpointChecker for ExpectedSigner {
    fn open(&self, token: &str, time: SystemTime) -> Result<Value, String> {
        self.open_under(&self.bundles, token, time)
    }

    fn open_under_earlier_root(&self, token: &str, time: SystemTime) -> Option<(Value, String)> {
        let under = |root: &Root| {
            Some((self.open_under(&only(&self.id, root), token, time).ok()?, fingerprint(root)))
        };
        match jws::peek::<Value>(token).ok()?["root"].as_str() {
            Some(root) => under(&STANDARD.decode(root).ok()?.into()),
            // It is from 0.1.0, or its SVID came before its root did.
            None => self.kept_roots.values().find_map(under),
        }
    }

    fn is_kept(&self, root: &str) -> bool {
        self.kept_roots.contains_key(root)
    }
}

/// Bundles that trust one root, for the domain of `id`.
fn only(id: &SpiffeId, root: &Root) -> Bundles {
    let mut bundles = Bundles::default();
    bundles.insert(id.trust_domain().clone(), vec![root.clone()]);
    bundles
}

/// A certificate's SHA-256, as `openssl x509 -fingerprint -sha256` gives it but for case and colons.
pub(crate) fn fingerprint(certificate: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, certificate))
}
