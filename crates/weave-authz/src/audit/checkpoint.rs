//! Signatures over the head of a chain.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_id::SpiffeId;

use super::link::{Hash, LogId};

pub(super) const EVENT_TYPE: &str = "CHECKPOINT";

/// Signs the checkpoints of an [`AuditLog`](super::AuditLog).
pub trait CheckpointSigner: Send + Sync + 'static {
    /// Who signs.
    fn id(&self) -> &SpiffeId;

    /// A compact JWS of `claims`. It is called with the log locked, so it must be quick and must not audit.
    fn sign(&self, claims: &Value) -> Result<String, String>;

    /// The roots that its signatures rest on, each as a PEM block, for the
    /// [`roots_file`](super::AuditSettings::roots_file).
    fn roots(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Checks what a [`CheckpointSigner`] made.
pub trait CheckpointChecker {
    /// The claims of `token`, if the expected signer made it with a key that was good at `time`; else why not.
    fn open(&self, token: &str, time: SystemTime) -> Result<Value, String>;

    /// For a token that [`open`](Self::open) refuses: its claims, and the name of a root that is not trusted and
    /// under which it would hold.
    ///
    /// The checkpoint counts only if a later one that is trusted lists that name in its claim `trusted_roots`, or
    /// if the root [was kept](Self::is_kept).
    fn open_under_earlier_root(&self, _token: &str, _time: SystemTime) -> Option<(Value, String)> {
        None
    }

    /// Whether the root of this name is among those that the signer's host has kept.
    fn is_kept(&self, _root: &str) -> bool {
        false
    }
}

/// What a process vouches for.
#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    pub(super) time: Timestamp,
    pub(super) log: LogId,
    /// The first record that it wrote since its last checkpoint. What it merely found in the file, such as the
    /// last records before a crash, anyone could have written.
    pub(super) from: u64,
    /// The last of that run. Records of other processes may stand between it and the checkpoint.
    pub(super) through: Mark,
    /// Its last checkpoint, so that a history cannot be swapped for one that lacks it.
    pub(super) previous: Option<Mark>,
    /// The signer adds the names of the roots that it trusts, or did lately.
    #[serde(default, skip_serializing)]
    pub(super) trusted_roots: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) seq: u64,
    pub(super) hash: Hash,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    pub(super) signed_at: Timestamp,
    pub(super) jws: String,
}
