//! The parameters and results of the methods on standing.

use serde::{Deserialize, Deserializer, Serialize};
use weave_a2a::Timestamp;
use weave_id::SpiffeId;

pub(crate) const SET: &str = "SetStanding";
pub(crate) const WATCH: &str = "WatchStanding";

/// What operators have set for one SPIFFE ID, which need not be registered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Standing {
    /// Whose it is.
    pub subject: SpiffeId,
    /// What policy reads as `capabilities` when the subject calls.
    pub capabilities: Vec<String>,
    /// What policy reads as `trust`, from 0 to 100.
    pub trust: Option<u8>,
    /// Set while it is suspended.
    pub suspension: Option<Suspension>,
    /// The operator who last changed it. Only operators and the subject are told.
    pub changed_by: Option<SpiffeId>,
    /// When that was.
    pub changed_at: Timestamp,
}

/// Why, by whom and since when an ID is suspended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspension {
    /// The operator's words. Only operators and the subject are told; for others it is empty.
    pub reason: String,
    /// The operator. Only operators and the subject are told.
    pub by: Option<SpiffeId>,
    /// When it began.
    pub at: Timestamp,
}

/// A change to one ID's standing. What it does not mention stays as it is.
///
/// The hub's policy reads it as `arguments`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct StandingChange {
    pub(crate) subject: SpiffeId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) grant: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) revoke: Vec<String>,
    /// `null` takes the score away.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) trust: Option<Option<u8>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) suspended: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
}

/// What [`HubClient::watch_standing`](crate::HubClient::watch_standing) has learnt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StandingUpdate {
    /// Whether `standings` is all there is, and so replaces everything known before.
    pub is_snapshot: bool,
    /// Each replaces what was known of its subject; apply them in order.
    pub standings: Vec<Standing>,
    /// To watch on from here, at any replica and after a restart of either side.
    pub cursor: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Watch {
    pub(crate) cursor: String,
    pub(crate) wait_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WatchPage {
    #[serde(flatten)]
    pub(crate) update: StandingUpdate,
    /// Whether the rest is to be had at once from the cursor.
    pub(crate) more: bool,
}

impl Standing {
    /// Whether it is suspended.
    pub fn is_suspended(&self) -> bool {
        self.suspension.is_some()
    }

    /// Whether everything that was set has been taken away again.
    pub fn is_empty(&self) -> bool {
        self.capabilities.is_empty() && self.trust.is_none() && !self.is_suspended()
    }
}

impl StandingUpdate {
    /// When the hub gave it, by the hub's clock.
    pub(crate) fn issued_at(&self) -> Option<Timestamp> {
        Some(super::table::split_cursor(&self.cursor)?.0)
    }
}

impl StandingChange {
    /// No change yet to the standing of `subject`.
    pub fn of(subject: SpiffeId) -> Self {
        Self { subject, grant: Vec::new(), revoke: Vec::new(), trust: None, suspended: None, reason: None }
    }

    /// Adds a granted capability.
    pub fn grant(mut self, capability: impl Into<String>) -> Self {
        self.grant.push(capability.into());
        self
    }

    /// Takes a granted capability away.
    pub fn revoke(mut self, capability: impl Into<String>) -> Self {
        self.revoke.push(capability.into());
        self
    }

    /// Sets the trust score, from 0 to 100, or takes it away.
    pub fn trust(self, score: Option<u8>) -> Self {
        Self { trust: Some(score), ..self }
    }

    /// Suspends it.
    pub fn suspend(self, reason: impl Into<String>) -> Self {
        Self { suspended: Some(true), reason: Some(reason.into()), ..self }
    }

    /// Lifts its suspension.
    pub fn resume(self) -> Self {
        Self { suspended: Some(false), reason: None, ..self }
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u8>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}
