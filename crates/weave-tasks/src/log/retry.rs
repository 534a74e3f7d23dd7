//! When a stored delivery is tried next. Its task holds no lease in between.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;

/// A pause is a quarter of the delivery's age, within these.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(600));

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retry {
    since: Timestamp,
    pub(crate) next_try: Timestamp,
}

impl Retry {
    pub(crate) fn now() -> Self {
        let now = Timestamp::now();
        Self { since: now, next_try: now }
    }

    pub(crate) fn is_first_try(self) -> bool {
        self.next_try == self.since
    }

    pub(crate) fn age(self) -> Duration {
        age_of(self.since)
    }

    pub(crate) fn postponed(self) -> Self {
        Self { next_try: Timestamp::now().after((self.age() / 4).clamp(PAUSES.0, PAUSES.1)), ..self }
    }
}

pub(crate) fn age_of(moment: Timestamp) -> Duration {
    Duration::from_millis((Timestamp::now().unix_millis() - moment.unix_millis()).try_into().unwrap_or(0))
}
