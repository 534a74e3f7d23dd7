//! Wakes whoever waits on a task. A signal carries no events: the woken read the log, so a slow reader
//! costs nothing and misses nothing.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::watch;
use weave_a2a::TaskId;

/// For each task that someone waits on, whether it is known to have ended.
#[derive(Clone, Default)]
pub(crate) struct Signals(Arc<DashMap<TaskId, Channel>>);

#[derive(Default)]
struct Channel {
    ended: watch::Sender<bool>,
    listeners: usize,
}

pub(crate) struct Listener {
    signals: Signals,
    task: TaskId,
    ended: watch::Receiver<bool>,
}

impl Signals {
    /// Listen before reading the log, or a write between the two goes unnoticed.
    pub(crate) fn listen(&self, task: &TaskId) -> Listener {
        let mut channel = self.0.entry(task.clone()).or_default();
        channel.listeners += 1;
        Listener { signals: self.clone(), task: task.clone(), ended: channel.ended.subscribe() }
    }

    pub(crate) fn announce(&self, task: &TaskId, has_ended: bool) {
        if let Some(channel) = self.0.get(task) {
            channel.ended.send_modify(|ended| *ended |= has_ended);
        }
    }
}

// The sender lives as long as any listener, so neither wait below can fail.
impl Listener {
    pub(crate) async fn changed(&mut self) {
        self.ended.changed().await.ok();
    }

    pub(crate) async fn ended(&mut self) {
        self.ended.wait_for(|ended| *ended).await.ok();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.signals.0.remove_if_mut(&self.task, |_, channel| {
            channel.listeners -= 1;
            channel.listeners == 0
        });
    }
}
