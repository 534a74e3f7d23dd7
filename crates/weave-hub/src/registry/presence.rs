//! One agent's instances, and what their silence means.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weave_a2a::{ContextId, Timestamp};
use weave_id::SpiffeId;

use super::wire::{Instance, Liveness};

/// The small record that each heartbeat rewrites. With no instances it says that the agent has left.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Presence {
    pub(super) id: SpiffeId,
    /// Stands for the ID in the page token of an asker who may not see it.
    pub(super) handle: String,
    /// Grows with each write. It starts from the clock, so it also grows past a record that has expired.
    pub(super) version: i64,
    /// The digest of the profile that is listed: that of the last registration.
    pub(super) profile: String,
    /// When the profile's record expires.
    pub(super) profile_until: Timestamp,
    pub(super) seats: Vec<Seat>,
}

/// An instance, with the health that it last reported.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Seat {
    pub(super) instance: Instance,
    /// The digest of the profile that it registered.
    pub(super) profile: String,
}

/// Judges instances by their silence.
#[derive(Clone, Copy)]
pub(super) struct Judge {
    pub(super) lapse: Duration,
    pub(super) lifetime: Duration,
    /// From when to when the hub last could not hear anybody.
    pub(super) outage: Option<(Timestamp, Timestamp)>,
}

impl Presence {
    pub(super) fn new(id: SpiffeId) -> Self {
        let handle = ContextId::generate().to_string();
        Self {
            id,
            handle,
            version: 0,
            profile: String::new(),
            profile_until: Timestamp::default(),
            seats: Vec::new(),
        }
    }

    pub(super) fn seat_of(&self, instance: &str) -> Option<usize> {
        self.seats.iter().position(|seat| seat.instance.id == instance)
    }
}

impl Judge {
    /// `None` once the instance is to be forgotten.
    pub(super) fn health(&self, seat: &Seat, now: Timestamp) -> Option<Liveness> {
        let health = if self.is_silent(seat, now) { Liveness::Down } else { seat.instance.health };
        (now < seat.instance.seen_at.after(self.lifetime)).then_some(health)
    }

    pub(super) fn is_silent(&self, seat: &Seat, now: Timestamp) -> bool {
        let due = seat.instance.seen_at.after(self.lapse);
        // One that was alive when the hub went deaf gets a full lapse to be heard again.
        let is_excused =
            self.outage.is_some_and(|(began, ended)| began < due && now < ended.after(self.lapse));
        due <= now && !is_excused
    }
}
