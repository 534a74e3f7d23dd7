//! What the audit log is told of the things that policy never sees: refused tokens, and the console's sign-ins.

use std::{
    net::IpAddr,
    num::NonZeroU32,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use serde_json::{Value, json};
use weave_authz::{AuditCause, AuditLevel, AuditLog};

use crate::token::Refusal;

/// Anyone can have a token refused, and must not be able to fill the disk that way.
const REFUSALS: Quota = Quota::per_minute(NonZeroU32::new(60).unwrap());

pub(crate) struct Audit {
    log: AuditLog,
    refusals: DefaultDirectRateLimiter,
    unrecorded: AtomicU64,
}

impl Audit {
    pub(crate) fn new(log: AuditLog) -> Self {
        Self { log, refusals: RateLimiter::direct(REFUSALS), unrecorded: AtomicU64::new(0) }
    }

    /// Nothing of the token is written, since none of it can be believed.
    pub(crate) fn token_refused(&self, refusal: Refusal, source: IpAddr) {
        if matches!(refusal, Refusal::Missing) {
            return;
        }
        if self.refusals.check().is_err() {
            self.unrecorded.fetch_add(1, Relaxed);
            return;
        }
        let unrecorded = self.unrecorded.swap(0, Relaxed);
        let details = json!({"reason": refusal.reason(), "address": source, "unrecorded": unrecorded});
        self.note("TOKEN_REFUSED", AuditLevel::Warning, &details);
    }

    #[cfg(feature = "console")]
    pub(crate) fn session(&self, event: &str, person: &weave_id::SpiffeId, source: IpAddr) {
        self.note(event, AuditLevel::Info, &json!({"caller_id": person, "address": source}));
    }

    fn note(&self, event: &str, level: AuditLevel, details: &Value) {
        self.log.note(event, level, &AuditCause::default(), details);
    }
}
