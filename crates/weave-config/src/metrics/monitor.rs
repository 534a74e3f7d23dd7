//! What is read from an agent when someone asks, at no cost to its calls.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use weave_agent::AgentHandle;
use weave_identity::Identity;
use weave_telemetry::metrics::{Answer, Gauges, Monitored, OTHER, Readings};
use weave_transport::CircuitState;

use super::{
    readiness::Readiness,
    recorder::{DIRECTION, INBOUND, OUTBOUND, PEER_ID, Recorder},
};

pub(super) struct Monitor {
    recorder: Arc<Recorder>,
    agent: OnceLock<AgentHandle>,
    readiness: Readiness,
    rotations: AtomicU64,
    rotation_errors: AtomicU64,
}

impl Monitor {
    pub(super) fn new(recorder: Recorder) -> Self {
        Self {
            recorder: Arc::new(recorder),
            agent: OnceLock::new(),
            readiness: Readiness::default(),
            rotations: AtomicU64::new(0),
            rotation_errors: AtomicU64::new(0),
        }
    }

    pub(super) fn recorder(&self) -> Arc<Recorder> {
        self.recorder.clone()
    }

    /// Reports on `agent`, and returns when it has stopped.
    pub(super) async fn follow(&self, agent: AgentHandle) {
        let agent = self.agent.get_or_init(|| agent);
        tokio::select! {
            () = agent.stopped() => {}
            () = self.count_rotations(agent.outbound().identity()) => {}
        }
    }

    async fn count_rotations(&self, identity: &Identity) {
        let mut changes = identity.changes();
        let leaf = || identity.svid().ok()?.chain().first().cloned();
        let mut last = leaf();
        loop {
            changes.changed().await;
            let current = leaf();
            // Else only a bundle has changed.
            if current != last {
                let counter = if current.is_some() { &self.rotations } else { &self.rotation_errors };
                counter.fetch_add(1, Relaxed);
                last = current;
            }
        }
    }

    fn expose_identity(&self, identity: &Identity, readings: &mut Readings<'_>) {
        let left = identity
            .verify_own()
            .ok()
            .and_then(|own| own.expires_at().duration_since(SystemTime::now()).ok());
        readings.gauge(
            "weave_svid_ttl_seconds",
            "Time until the SVID or its root expires; 0 without a valid one.",
            level(left.unwrap_or_default().as_secs()),
        );
        readings.counter("weave_svid_rotation", "New SVIDs since the start.", self.rotations.load(Relaxed));
        readings.counter(
            "weave_svid_rotation_errors",
            "Times that the SVID expired or was withdrawn with no successor.",
            self.rotation_errors.load(Relaxed),
        );
    }

    fn expose_connections(&self, agent: &AgentHandle, readings: &mut Readings<'_>) {
        let gauges =
            Gauges::new("weave_active_connections", "Open mutual TLS connections.", [DIRECTION, PEER_ID]);
        for (direction, peers, open) in [
            (INBOUND, &self.recorder.callers, agent.inbound_connections()),
            (OUTBOUND, &self.recorder.callees, agent.outbound_connections()),
        ] {
            // A series that falls to 0 is easier to query than one that vanishes.
            gauges.add([direction, OTHER], 0);
            peers.words().iter().for_each(|peer| gauges.add([direction, peer], 0));
            for (peer, count) in open {
                gauges.add([direction, peers.recall(peer.as_str())], level(count));
            }
        }
        gauges.expose(readings);
    }

    fn expose_circuits(&self, agent: &AgentHandle, readings: &mut Readings<'_>) {
        let callees = &self.recorder.callees;
        let help = "The circuit to a callee: 0 closed, 1 open, 2 half-open.";
        let states = Gauges::new("weave_circuit_breaker_state", help, [PEER_ID]);
        callees.words().iter().for_each(|peer| states.add([peer], 0));
        let mut tripped = 0;
        for (peer, state) in agent.circuits() {
            let code = match state {
                CircuitState::Closed => continue,
                CircuitState::HalfOpen => 2,
                _ => 1,
            };
            tripped += 1;
            // States cannot be added up under one name.
            if callees.recall(peer.as_str()) != OTHER {
                states.add([peer.as_str()], code);
            }
        }
        states.expose(readings);
        readings.gauge("weave_circuit_breakers_tripped", "Circuits that are open or half-open.", tripped);
    }
}

impl Monitored for Monitor {
    fn is_alive(&self) -> bool {
        self.agent.get().is_none_or(AgentHandle::is_alive)
    }

    fn obstacles(&self) -> Answer<'_, Vec<String>> {
        Box::pin(async {
            match self.agent.get() {
                Some(agent) => self.readiness.obstacles(agent).await,
                None => vec!["starting".to_owned()],
            }
        })
    }

    fn expose(&self, readings: &mut Readings<'_>) {
        self.recorder.expose(readings);
        readings.counter(
            "weave_log_records_dropped",
            "Log records that this process dropped.",
            weave_telemetry::logs::dropped_log_records(),
        );
        let Some(agent) = self.agent.get() else { return };
        self.expose_identity(agent.outbound().identity(), readings);
        self.expose_connections(agent, readings);
        self.expose_circuits(agent, readings);
        readings.gauge(
            "weave_tasks_running",
            "Tasks that run in this process.",
            level(agent.running_tasks()),
        );
        readings.gauge(
            "weave_tasks_held",
            "Tasks that wait for code that fits them.",
            level(agent.held_tasks()),
        );
        let audit = agent.audit_log();
        readings.counter("weave_audit_records", "Audit records written.", audit.records_written());
        readings.counter(
            "weave_audit_write_failures",
            "Audit records that could not be written.",
            audit.write_failures(),
        );
    }
}

fn level(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
