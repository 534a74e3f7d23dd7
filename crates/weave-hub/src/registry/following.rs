//! Brings the index up to date with what any replica has written.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use weave_a2a::Timestamp;
use weave_tasks::StoreError;

use super::{Registry, presence::Presence, profile::Profile, store::News};
use crate::stored;

/// Few enough to leave the store's connections to callers.
const PARALLEL_READS: usize = 4;

impl Registry {
    /// Fills the index at the start.
    pub(crate) async fn load(&self) -> Result<(), StoreError> {
        self.sweep().await?;
        // If another replica has been serving, this is about now, and nobody is excused.
        let last_heard = self.0.index.read().last_heard();
        self.judge_anew(last_heard);
        Ok(())
    }

    /// Reads every presence, for the heartbeats that other replicas took.
    pub(crate) async fn sweep(&self) -> Result<(), StoreError> {
        self.0.registrations.tidy();
        self.0.listings.tidy();
        let mut scan = self.0.store.presences();
        while let Some(page) = scan.next().await? {
            let presences = stream::iter(readable(page)).map(Ok);
            presences.try_for_each_concurrent(PARALLEL_READS, |presence| self.adopt(presence)).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Reads the agents that have just changed, then judges all. So nobody lapses while the store is away.
    pub(crate) async fn follow_news(&self) -> Result<(), StoreError> {
        let mut scan = self.0.store.news();
        while let Some(page) = scan.next().await? {
            let news = stream::iter(readable(page)).map(Ok);
            news.try_for_each_concurrent(PARALLEL_READS, |news| self.follow(news)).await?;
        }
        let polled_at = *self.0.polled_at.lock();
        let was_away = polled_at.after(self.0.settings.heartbeat_interval * 2) < Timestamp::now();
        self.judge_anew(was_away.then_some(polled_at));
        Ok(())
    }

    /// Takes in a presence, and its profile if that is new.
    pub(super) async fn adopt(&self, presence: Presence) -> Result<(), StoreError> {
        let listed = {
            let index = self.0.index.read();
            if index.knows(&presence.id, presence.version) {
                return Ok(());
            }
            index.get(&presence.id).map(|entry| entry.profile.clone())
        };
        let profile = match listed {
            _ if presence.seats.is_empty() => None,
            Some(listed) if listed.digest == presence.profile => Some(listed),
            _ => match self.0.store.profile(&presence.id).await {
                // The agent is asked to register again, which replaces it.
                Err(StoreError::Corrupt(_)) => None,
                found => found?.map(|profile| Arc::new(profile.without_schemas())),
            },
        };
        self.apply(presence, profile);
        Ok(())
    }

    pub(super) fn apply(&self, presence: Presence, profile: Option<Arc<Profile>>) {
        let is_changed = self.0.index.write().apply(presence, profile);
        self.announce_if(is_changed);
    }

    async fn follow(&self, news: News) -> Result<(), StoreError> {
        if self.0.index.read().knows(&news.id, news.version) {
            return Ok(());
        }
        match self.0.store.presence(&news.id).await? {
            (_, Some(presence)) => self.adopt(presence).await,
            (_, None) => Ok(()),
        }
    }

    fn judge_anew(&self, deaf_since: Option<Timestamp>) {
        let now = Timestamp::now();
        *self.0.polled_at.lock() = now;
        let mut index = self.0.index.write();
        index.judge.outage = deaf_since.map(|began| (began, now)).or(index.judge.outage);
        let is_changed = index.refresh();
        drop(index);
        self.announce_if(is_changed);
    }

    fn announce_if(&self, is_changed: bool) {
        if is_changed {
            self.0.changes.send_modify(|count| *count += 1);
        }
    }
}

/// One agent's bad record must not hide the others.
fn readable<T: DeserializeOwned>(page: Vec<Bytes>) -> Vec<T> {
    let values: Vec<T> = page.iter().filter_map(|bytes| stored::decode(bytes).ok()).collect();
    if values.len() < page.len() {
        tracing::warn!(
            records = page.len() - values.len(),
            "the hub skips agents whose records it cannot read"
        );
    }
    values
}
