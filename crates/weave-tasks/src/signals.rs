//! Wakes whoever waits on a task. A signal carries at most the latest write: whoever is further behind reads
//! the log, so a slow reader costs nothing and misses nothing.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::watch;
use weave_a2a::TaskId;

use crate::log::Head;

/// A channel for each task that someone waits on.
#[derive(Clone, Default)]
pub(crate) struct Signals(Arc<DashMap<TaskId, Channel>>);

#[derive(Default)]
struct Channel {
    news: watch::Sender<News>,
    listeners: usize,
}

#[derive(Default)]
struct News {
    /// The latest head that this process wrote.
    head: Option<Head>,
    /// The last entries of that head.
    tail: Vec<Bytes>,
    /// How many writes of other processes were announced.
    invalidations: u64,
}

pub(crate) struct Listener {
    signals: Signals,
    task: TaskId,
    news: watch::Receiver<News>,
    invalidations: u64,
}

impl Signals {
    /// Listen before reading the log, or a write between the two goes unnoticed.
    pub(crate) fn listen(&self, task: &TaskId) -> Listener {
        let mut channel = self.0.entry(task.clone()).or_default();
        channel.listeners += 1;
        let news = channel.news.subscribe();
        let invalidations = news.borrow().invalidations;
        Listener { signals: self.clone(), task: task.clone(), news, invalidations }
    }

    pub(crate) fn announce(&self, head: &Head, tail: Vec<Bytes>) {
        if let Some(channel) = self.0.get(&head.id) {
            channel.news.send_modify(|news| {
                if news.head.as_ref().is_none_or(|known| known.version < head.version) {
                    (news.head, news.tail) = (Some(head.clone()), tail);
                }
            });
        }
    }

    /// The task may have changed in a way that only the store knows.
    pub(crate) fn invalidate(&self, task: &TaskId) {
        if let Some(channel) = self.0.get(task) {
            channel.news.send_modify(|news| news.invalidations += 1);
        }
    }

    pub(crate) fn invalidate_all(&self) {
        self.0.iter().for_each(|channel| channel.news.send_modify(|news| news.invalidations += 1));
    }
}

impl Listener {
    /// The entries from `position` to the latest that this process wrote, if the latest write holds them all.
    pub(crate) fn entries_from(&self, position: u64) -> Option<Vec<Bytes>> {
        let news = self.news.borrow();
        let missing = news.head.as_ref()?.length.checked_sub(position).filter(|missing| *missing > 0)?;
        Some(news.tail[news.tail.len().checked_sub(missing.try_into().ok()?)?..].to_vec())
    }

    /// Differs after each write that is signaled.
    pub(crate) fn mark(&self) -> (Option<u64>, u64) {
        let news = self.news.borrow();
        (news.head.as_ref().map(|head| head.version), news.invalidations)
    }

    /// Waits for a write. Gives the new head if it is known without asking the store.
    pub(crate) async fn changed(&mut self) -> Option<Head> {
        // The sender lives as long as any listener, so this cannot fail.
        self.news.changed().await.ok();
        let news = self.news.borrow_and_update();
        let is_whole_story =
            std::mem::replace(&mut self.invalidations, news.invalidations) == news.invalidations;
        news.head.as_ref().filter(|_| is_whole_story).cloned()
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
