//! A circuit breaker for each target.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use weave_id::SpiffeId;

use super::{ClientSettings, TransportError};

const MAX_FAILING_TARGETS: usize = 4096;

/// Whether calls to a target go through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CircuitState {
    /// They do.
    Closed,
    /// They fail at once.
    Open,
    /// One may go, or has gone, as a probe.
    HalfOpen,
}

pub(super) struct Breakers {
    threshold: u32,
    recovery: Duration,
    /// Healthy targets have no entry.
    failing: Mutex<HashMap<SpiffeId, Circuit>>,
}

struct Circuit {
    failures: u32,
    next_probe: Instant,
    is_probing: bool,
}

/// Leave for one call. Its verdict is recorded on drop, so a cancelled call cannot wedge the circuit.
pub(super) struct Pass<'a> {
    breakers: &'a Breakers,
    target: &'a SpiffeId,
    /// For a probe, the time to which it put off the next one.
    probe: Option<Instant>,
    pub(super) verdict: Verdict,
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Healthy,
    Failing,
    Unknown,
}

impl Breakers {
    pub(super) fn new(settings: &ClientSettings) -> Self {
        Self {
            threshold: settings.failure_threshold,
            recovery: settings.recovery_timeout,
            failing: Mutex::default(),
        }
    }

    pub(super) fn admit<'a>(&'a self, target: &'a SpiffeId) -> Result<Pass<'a>, TransportError> {
        let mut probe = None;
        if let Some(circuit) = self.failing.lock().get_mut(target)
            && circuit.failures >= self.threshold
        {
            let now = Instant::now();
            if now < circuit.next_probe {
                let retry_after = circuit.next_probe - now;
                return Err(TransportError::CircuitOpen { target: target.clone(), retry_after });
            }
            // A probe may be a call that blocks for hours, so it holds others back for one period only.
            circuit.next_probe = now + self.recovery;
            circuit.is_probing = true;
            probe = Some(circuit.next_probe);
        }
        Ok(Pass { breakers: self, target, probe, verdict: Verdict::Unknown })
    }

    pub(super) fn states(&self) -> Vec<(SpiffeId, CircuitState)> {
        let now = Instant::now();
        let state = |circuit: &Circuit| {
            if circuit.failures < self.threshold {
                CircuitState::Closed
            } else if circuit.is_probing || now >= circuit.next_probe {
                CircuitState::HalfOpen
            } else {
                CircuitState::Open
            }
        };
        self.failing.lock().iter().map(|(target, circuit)| (target.clone(), state(circuit))).collect()
    }
}

impl Pass<'_> {
    pub(super) fn is_probe(&self) -> bool {
        self.probe.is_some()
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut failing = self.breakers.failing.lock();
        match self.verdict {
            Verdict::Healthy if failing.is_empty() => {}
            Verdict::Healthy => drop(failing.remove(self.target)),
            Verdict::Failing => {
                let failures = failing.remove(self.target).map_or(1, |old| old.failures.saturating_add(1));
                if failing.len() >= MAX_FAILING_TARGETS
                    && let Some((stalest, _)) = failing.iter().min_by_key(|(_, circuit)| circuit.next_probe)
                {
                    let stalest = stalest.clone();
                    failing.remove(&stalest);
                }
                let next_probe = Instant::now() + self.breakers.recovery;
                failing.insert(self.target.clone(), Circuit { failures, next_probe, is_probing: false });
            }
            Verdict::Unknown => {
                if let Some(circuit) = failing.get_mut(self.target)
                    && self.probe == Some(circuit.next_probe)
                {
                    circuit.next_probe = Instant::now();
                }
            }
        }
    }
}
