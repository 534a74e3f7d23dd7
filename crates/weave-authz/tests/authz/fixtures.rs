use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;
use weave_authz::{AuditLog, AuditSink, Direction, PolicyInput};
use weave_id::SpiffeId;

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn agent(name: &str) -> SpiffeId {
    format!("spiffe://example.org/agent/{name}").parse().unwrap()
}

pub(crate) fn call() -> PolicyInput {
    PolicyInput::new(Direction::Inbound, agent("planner"), agent("worker"), "SendMessage")
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// An audit sink in memory, which can be broken and mended.
#[derive(Clone, Default)]
pub(crate) struct Recorder {
    records: Arc<Mutex<Vec<Value>>>,
    broken: Arc<AtomicBool>,
}

impl Recorder {
    pub(crate) fn log(&self) -> AuditLog {
        AuditLog::new(self.clone())
    }

    pub(crate) fn records(&self) -> Vec<Value> {
        self.records.lock().clone()
    }

    pub(crate) fn set_broken(&self, broken: bool) {
        self.broken.store(broken, Ordering::SeqCst);
    }
}

impl AuditSink for Recorder {
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        if self.broken.load(Ordering::SeqCst) {
            return Err(io::Error::other("disk full"));
        }
        self.records.lock().push(serde_json::from_slice(line)?);
        Ok(())
    }
}
