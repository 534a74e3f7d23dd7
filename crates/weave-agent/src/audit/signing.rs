//! Checkpoints signed with an SVID.

use std::time::SystemTime;

use serde_json::Value;
use weave_authz::{CheckpointChecker, CheckpointSigner};
use weave_id::SpiffeId;
use weave_identity::{Bundles, Identity};

use crate::seal::{self, Unopened};

const TYP: &str = "weave-audit-checkpoint+jwt";

pub(crate) struct SvidSigner(pub(crate) Identity);

/// Believes the checkpoints of one ID, for an [`AuditVerifier`](weave_authz::AuditVerifier).
///
/// The certificate must have been valid at the checkpoint's time, so it may have expired since.
#[derive(Debug, Clone)]
pub struct ExpectedSigner {
    id: SpiffeId,
    bundles: Bundles,
}

impl CheckpointSigner for SvidSigner {
    fn id(&self) -> &SpiffeId {
        self.0.id()
    }

    fn sign(&self, claims: &Value) -> Result<String, String> {
        self.0.svid().and_then(|svid| seal::seal(&svid, TYP, claims)).map_err(|error| error.to_string())
    }
}

impl ExpectedSigner {
    /// `bundles` must hold every root that `id`'s trust domain had while the log was written.
    pub fn new(id: SpiffeId, bundles: Bundles) -> Self {
        Self { id, bundles }
    }
}

impl CheckpointChecker for ExpectedSigner {
    fn open(&self, token: &str, time: SystemTime) -> Result<Value, String> {
        let Unopened { claims, chain, algorithm, signed, signature } =
            Unopened::of(TYP, token).map_err(|broken| format!("its signature {broken}"))?;
        let signer = (self.bundles.verify_past_jws(time, &chain, &algorithm, signed.as_bytes(), signature))
            .map_err(|error| error.to_string())?;
        if signer == self.id { Ok(claims) } else { Err(format!("its signer is {signer}, not {}", self.id)) }
    }
}
