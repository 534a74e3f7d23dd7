//! `PEER_VERIFICATION`. Anyone can fail a handshake, so only the first few of an hour get a record each.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use weave_a2a::Timestamp;
use weave_authz::AuditLevel;
use weave_transport::{Handshake, HandshakeWatcher};

use super::EventWriter;
use crate::audit_signing::fingerprint;

const EVENT_TYPE: &str = "PEER_VERIFICATION";
const PERIOD: Duration = Duration::from_secs(60 * 60);
const MAX_ACCEPTED: usize = 1024;
const MAX_REFUSED: usize = 16;
const MAX_REASONS: usize = 8;
/// A reason may quote a stranger's certificate.
const MAX_REASON_CHARACTERS: usize = 200;

pub(super) struct Handshakes {
    events: EventWriter,
    period: Mutex<Period>,
}

/// Each direction has its own room, so that strangers cannot hide an impostor among those whom we call.
struct Period {
    since: Timestamp,
    inbound: Tally,
    outbound: Tally,
}

#[derive(Default)]
struct Tally {
    /// The certificates, and the hosts with their reasons, that have a record.
    accepted: HashSet<String>,
    refused: HashSet<(String, String)>,
    more_accepted: u64,
    more_refused: u64,
    reasons: BTreeMap<String, u64>,
}

impl Handshakes {
    pub(super) fn new(events: EventWriter) -> Self {
        Self { events, period: Mutex::new(Period::from_now()) }
    }

    pub(super) async fn summarise_at_intervals(&self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.summarise();
        }
    }

    /// Records how many handshakes got no record of their own, and begins a new period.
    pub(super) fn summarise(&self) {
        let Period { since, inbound, outbound } = mem::replace(&mut *self.period.lock(), Period::from_now());
        for (direction, tally) in [("inbound", inbound), ("outbound", outbound)] {
            let Tally { more_accepted, more_refused, reasons, .. } = tally;
            if more_accepted + more_refused > 0 {
                let details = json!({
                    "direction": direction, "outcome": "summary", "since": since,
                    "accepted": more_accepted, "refused": more_refused, "reasons": reasons,
                });
                let level = if more_refused > 0 { AuditLevel::Warning } else { AuditLevel::Info };
                self.events.note(EVENT_TYPE, level, &details);
            }
        }
    }

    fn tally<T>(&self, is_inbound: bool, count: impl FnOnce(&mut Tally) -> T) -> T {
        let Period { inbound, outbound, .. } = &mut *self.period.lock();
        count(if is_inbound { inbound } else { outbound })
    }
}

impl HandshakeWatcher for Handshakes {
    fn ended(&self, handshake: &Handshake<'_>) {
        let (address, is_inbound) = (handshake.address, handshake.expected.is_none());
        let direction = if is_inbound { "inbound" } else { "outbound" };
        match handshake.outcome {
            Ok(peer) => {
                let certificate = peer.chain().first().map(|leaf| fingerprint(leaf)).unwrap_or_default();
                if self.tally(is_inbound, |tally| tally.is_news_of_acceptance(&certificate)) {
                    let details = json!({
                        "direction": direction, "outcome": "accepted", "address": address,
                        "peer_id": peer.id(), "certificate": certificate,
                    });
                    self.events.note(EVENT_TYPE, AuditLevel::Info, &details);
                }
            }
            Err(reason) => {
                let reason: String = reason.chars().take(MAX_REASON_CHARACTERS).collect();
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
                if self.tally(is_inbound, |tally| tally.is_news_of_refusal(host, &reason)) {
                    let details = json!({
                        "direction": direction, "outcome": "refused", "address": address,
                        "expected_id": handshake.expected, "reason": reason,
                    });
                    self.events.note(EVENT_TYPE, AuditLevel::Warning, &details);
                }
            }
        }
    }
}

impl Period {
    fn from_now() -> Self {
        Self { since: Timestamp::now(), inbound: Tally::default(), outbound: Tally::default() }
    }
}

impl Tally {
    fn is_news_of_acceptance(&mut self, certificate: &str) -> bool {
        let is_news = self.accepted.len() < MAX_ACCEPTED && self.accepted.insert(certificate.to_owned());
        self.more_accepted += u64::from(!is_news);
        is_news
    }

    fn is_news_of_refusal(&mut self, host: &str, reason: &str) -> bool {
        if self.refused.len() < MAX_REFUSED && self.refused.insert((host.to_owned(), reason.to_owned())) {
            return true;
        }
        self.more_refused += 1;
        if self.reasons.len() < MAX_REASONS || self.reasons.contains_key(reason) {
            *self.reasons.entry(reason.to_owned()).or_default() += 1;
        }
        false
    }
}
