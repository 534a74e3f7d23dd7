//! When the agent falls behind, the callers who ask the most are told to come back later.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use weave_id::SpiffeId;

/// A request that would queue for longer is better refused.
const MAX_DELAY: Duration = Duration::from_millis(500);
/// A queue that is gone sooner was a burst.
const BURST: Duration = Duration::from_secs(1);
/// A caller within this is never the cause.
const MODEST_PER_SECOND: f64 = 50.0;
const MODEST_BURST: f64 = 50.0;
/// Counts start afresh, so that they follow what callers do now.
const LONGEST_PERIOD: Duration = Duration::from_secs(10);

/// How far behind the agent is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// Tasks that wait for a thread.
    pub(crate) queued: usize,
    /// How long a new write to the store would wait.
    pub(crate) store_delay: Duration,
}

/// The time since there was last no backlog, if there is one now.
#[derive(Default)]
pub(super) struct LoadShedder(Option<OverloadPeriod>);

struct OverloadPeriod {
    began: Instant,
    /// Of all callers.
    asked: u32,
    admitted: u32,
    asked_by: HashMap<SpiffeId, u32>,
}

impl LoadShedder {
    pub(super) fn admits(
        &mut self,
        caller: &SpiffeId,
        backlog: Backlog,
        now: impl FnOnce() -> Instant,
    ) -> bool {
        if backlog.queued == 0 && backlog.store_delay < MAX_DELAY {
            self.0 = None;
            return true;
        }
        let now = now();
        self.0.take_if(|period| now - period.began > LONGEST_PERIOD);
        let period = self.0.get_or_insert_with(|| OverloadPeriod {
            began: now,
            asked: 0,
            admitted: 0,
            asked_by: HashMap::new(),
        });
        let (age, asked) = (now - period.began, period.asked_by.entry(caller.clone()).or_default());
        *asked += 1;
        let asked = f64::from(*asked);
        period.asked += 1;

        let queue_delay = age.mul_f64(backlog.queued as f64 / f64::from(period.admitted.max(1)));
        let is_behind = backlog.store_delay >= MAX_DELAY || (age >= BURST && queue_delay >= MAX_DELAY);
        let usual = f64::from(period.asked) / period.asked_by.len() as f64;
        let is_heavy = asked >= usual && asked > MODEST_BURST + MODEST_PER_SECOND * age.as_secs_f64();
        let is_admitted = !(is_behind && is_heavy);
        period.admitted += u32::from(is_admitted);
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests of a flood of 1,000 a second, and of a caller of 10 a second, are refused in `seconds`.
    fn refused(backlog: Backlog, seconds: u64) -> [usize; 2] {
        let callers = ["flood", "polite"].map(|name| format!("spiffe://example.org/{name}").parse().unwrap());
        let (mut shedder, began, mut refused) = (LoadShedder::default(), Instant::now(), [0, 0]);
        for millis in 0..seconds * 1000 {
            let who = usize::from(millis % 100 == 0);
            let now = || began + Duration::from_millis(millis);
            refused[who] += usize::from(!shedder.admits(&callers[who], backlog, now));
        }
        refused
    }

    #[test]
    fn only_a_long_delay_sheds_and_only_the_heavy_caller() {
        let queued = |queued| Backlog { queued, ..Backlog::default() };
        let slow_store = |millis| Backlog { queued: 0, store_delay: Duration::from_millis(millis) };
        for (backlog, seconds) in [(queued(0), 5), (queued(100), 5), (queued(5000), 1), (slow_store(400), 5)]
        {
            assert_eq!(refused(backlog, seconds), [0, 0]);
        }
        for backlog in [queued(5000), slow_store(600)] {
            let [flood, polite] = refused(backlog, 5);
            assert!(flood >= 3000 && polite == 0, "{flood} and {polite} were refused");
        }
    }
}
