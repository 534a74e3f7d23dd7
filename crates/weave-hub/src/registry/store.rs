//! The registry in records: for each agent a presence, a profile, and for a moment after a change a piece of news.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_id::SpiffeId;
use weave_tasks::{Records, StoreError, log::Written, records::Record};

use super::{presence::Presence, profile::Profile};
use crate::stored::{self, Scan};

const PRESENCES: &str = "hub/agent/";
const PROFILES: &str = "hub/card/";
const NEWS: &str = "hub/news/";
/// A replica that misses the news learns the same from its next sweep.
const NEWS_LIFETIME: Duration = Duration::from_secs(3);

pub(super) struct Store(pub(super) Arc<dyn Records>);

/// Tells other replicas that an agent's listing has changed, so that they need not read every heartbeat.
#[derive(Serialize, Deserialize)]
pub(super) struct News {
    pub(super) id: SpiffeId,
    pub(super) version: i64,
}

impl Store {
    pub(super) fn presences(&self) -> Scan<'_> {
        Scan::new(&*self.0, PRESENCES)
    }

    pub(super) fn news(&self) -> Scan<'_> {
        Scan::new(&*self.0, NEWS)
    }

    pub(super) async fn presence(
        &self,
        id: &SpiffeId,
    ) -> Result<(Option<Bytes>, Option<Presence>), StoreError> {
        stored::read(&*self.0, &stored::key(PRESENCES, id)).await
    }

    /// False if the record is no longer `expected`.
    pub(super) async fn swap_presence(
        &self,
        expected: Option<Bytes>,
        presence: &Presence,
        until: Timestamp,
    ) -> Result<bool, StoreError> {
        let (key, record) = (stored::key(PRESENCES, &presence.id), stored::encode(presence, Some(until))?);
        Ok(self.0.swap(&key, expected, Some(record)).await? == Written::Saved)
    }

    pub(super) async fn profile(&self, id: &SpiffeId) -> Result<Option<Profile>, StoreError> {
        Ok(stored::read(&*self.0, &stored::key(PROFILES, id)).await?.1)
    }

    pub(super) async fn put_profile(
        &self,
        id: &SpiffeId,
        profile: &Profile,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        self.0.put(&stored::key(PROFILES, id), stored::encode(profile, Some(until))?).await
    }

    /// False unless the stored profile has that digest.
    pub(super) async fn keep_profile(
        &self,
        id: &SpiffeId,
        digest: &str,
        until: Timestamp,
    ) -> Result<bool, StoreError> {
        let key = stored::key(PROFILES, id);
        let (bytes, profile) = stored::read::<Profile>(&*self.0, &key).await?;
        let Some(bytes) = bytes.filter(|_| profile.is_some_and(|profile| profile.digest == digest)) else {
            return Ok(false);
        };
        Ok(self.0.swap(&key, Some(bytes.clone()), Some(Record::new(bytes, Some(until)))).await?
            == Written::Saved)
    }

    pub(super) async fn put_news(&self, news: &News) -> Result<(), StoreError> {
        let record = stored::encode(news, Some(Timestamp::now().after(NEWS_LIFETIME)))?;
        self.0.put(&stored::key(NEWS, &news.id), record).await
    }
}
