//! Follows the hub's standing, and saves it so that a restart lifts no suspension.
//!
//! It is saved in a file, and in the agent's store for replicas that start while the hub is down.

use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use weave_a2a::{Timestamp, async_trait};
use weave_agent::{AgentHandle, BackgroundService, LiveStanding};
use weave_id::SpiffeId;
use weave_tasks::{
    Records,
    records::{Change, Record},
};

use super::{
    REQUEST_TIMEOUT,
    pause::Outage,
    state_file::{StateFile, Stored, StoredError},
};
use crate::{HubClient, StandingUpdate, standing::MAX_SUBJECTS};

pub(super) const FILE: &str = "standing.json";
const RECORD: &str = "hub-member/standing";

/// How long a start waits for a hub that neither answers nor refuses.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long a slow disk may hold a suspension back.
const SAVING_TIME: Duration = Duration::from_secs(1);
/// The watch rests while the store is asked.
const STORE_TIME: Duration = Duration::from_secs(2);
/// So that a hub which answers at once cannot make us spin.
const BREATH: Duration = Duration::from_millis(100);

type Table = BTreeMap<SpiffeId, Entry>;
type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    capabilities: Vec<String>,
    trust: Option<u8>,
    suspended: bool,
}

pub(super) struct Follower {
    hub: HubClient,
    state_file: StateFile,
    store: Option<Arc<dyn Records>>,
    live: LiveStanding,
    table: Table,
    /// `None` until some process has heard from the hub.
    heard_at: Option<Timestamp>,
    cursor: String,
    is_saved: bool,
}

#[async_trait]
impl BackgroundService for Follower {
    fn name(&self) -> &'static str {
        "the watch on the hub's standing"
    }

    /// An agent that cannot read what it heard, or could not remember it, does not start.
    async fn prepare(&mut self) -> Result<(), AnyError> {
        self.read_file()?;
        self.state_file.write(self.stored()).await?;
        // The file may be ahead of the store.
        self.is_saved = false;
        self.read_store().await;
        // The watch that follows logs a failure.
        self.ask_first(FIRST_ANSWER_TIME).await.ok();
        Ok(())
    }

    async fn run(mut self: Box<Self>, agent: AgentHandle) {
        tokio::select! {
            () = self.follow() => {}
            () = agent.stopped() => {}
        }
    }
}

impl Follower {
    pub(super) fn new(
        hub: HubClient,
        state_file: StateFile,
        store: Option<Arc<dyn Records>>,
        live: LiveStanding,
    ) -> Self {
        Self {
            hub,
            state_file,
            store,
            live,
            table: Table::new(),
            heard_at: None,
            cursor: String::new(),
            is_saved: true,
        }
    }

    /// For a client, which has no background services. It can do without its file.
    pub(super) async fn spawn(mut self) -> LiveStanding {
        if let Err(error) = self.read_file() {
            tracing::warn!(%error, "starting without the standing that was last heard");
        }
        // With no standing the first call would fail, so a slow hub is worth waiting for.
        let patience = if self.heard_at.is_some() { FIRST_ANSWER_TIME } else { REQUEST_TIMEOUT };
        if let Err(error) = self.ask_first(patience).await {
            // A command may end before the watch has logged it.
            tracing::warn!(%error, "the hub did not say who is suspended");
        }
        self.live.clone().updated_by(tokio::spawn(async move { self.follow().await }))
    }

    async fn ask_first(&mut self, patience: Duration) -> Result<(), AnyError> {
        let update = timeout(patience, self.hub.with_patience(patience).watch_standing("")).await??;
        self.take(update).await;
        Ok(())
    }

    async fn follow(&mut self) {
        let mut outage = Outage::of("follow the hub's standing");
        loop {
            if !self.is_saved {
                self.is_saved = self.save().await.is_ok();
            }
            let pause = match self.hub.watch_standing(&self.cursor).await {
                Ok(update) => {
                    outage.end();
                    self.take(update).await;
                    BREATH
                }
                Err(error) => {
                    self.read_store().await;
                    outage.after(&error)
                }
            };
            sleep(pause).await;
        }
    }

    async fn take(&mut self, update: StandingUpdate) {
        let heard_at = update.issued_at().unwrap_or_else(Timestamp::now);
        let mut table = if update.is_snapshot { Table::new() } else { self.table.clone() };
        for standing in update.standings {
            if standing.is_empty() {
                table.remove(&standing.subject);
                continue;
            }
            let suspended = standing.is_suspended();
            let entry = Entry { capabilities: standing.capabilities, trust: standing.trust, suspended };
            table.insert(standing.subject, entry);
        }
        if table.len() > 2 * MAX_SUBJECTS {
            self.cursor.clear();
            return tracing::error!("the hub gave more standing than a hub can hold; the last known stays");
        }
        self.cursor = update.cursor;
        if self.heard_at.replace(heard_at).is_none() || table != self.table {
            self.table = table;
            self.is_saved = self.save_and_publish().await;
        }
    }

    /// Saved first, so that a suspension which has been felt outlasts a crash.
    async fn save_and_publish(&self) -> bool {
        let mut saving = std::pin::pin!(self.save());
        let in_time = timeout(SAVING_TIME, &mut saving).await;
        self.publish();
        let saved = match in_time {
            Ok(saved) => saved,
            Err(_) => saving.await,
        };
        if let Err(error) = &saved {
            tracing::error!(%error, "the new standing holds, but a restart with the hub down would lose it");
        }
        saved.is_ok()
    }

    fn stored(&self) -> Stored<Table> {
        Stored::new(self.table.clone(), self.heard_at)
    }

    async fn save(&self) -> Result<(), AnyError> {
        let (file, store) =
            tokio::join!(self.state_file.write(self.stored()), timeout(STORE_TIME, self.write_store()));
        file?;
        store?
    }

    fn read_file(&mut self) -> Result<(), StoredError> {
        let Stored { content, heard_at, .. } = self.state_file.read::<Table>()?;
        // Release 0.1.0 wrote no time, and wrote an empty table before it had heard anything.
        let heard_at = heard_at.or((!content.is_empty()).then(Timestamp::default));
        self.adopt(content, heard_at);
        Ok(())
    }

    /// Takes what another replica has heard since we did.
    async fn read_store(&mut self) {
        let Some(store) = &self.store else { return };
        if let Ok(Ok(Some(bytes))) = timeout(STORE_TIME, store.get(RECORD)).await
            && let Ok(Stored { content, heard_at, .. }) = Stored::parse(&bytes)
            && self.adopt(content, heard_at)
        {
            self.is_saved = false;
        }
    }

    /// Leaves what another replica heard later.
    async fn write_store(&self) -> Result<(), AnyError> {
        let Some(store) = self.store.as_ref().filter(|_| self.heard_at.is_some()) else { return Ok(()) };
        let record = Record::new(serde_json::to_vec(&self.stored())?, None);
        let replace_older = |old: Option<&bytes::Bytes>| {
            let theirs = old.and_then(|bytes| Stored::<Table>::parse(bytes).ok()?.heard_at);
            Ok((if theirs > self.heard_at { Change::Keep } else { Change::Put(record.clone()) }, ()))
        };
        store.update(RECORD, replace_older).await
    }

    /// Whether `table` is newer than ours, and so replaces it.
    fn adopt(&mut self, table: Table, heard_at: Option<Timestamp>) -> bool {
        let is_newer = heard_at > self.heard_at;
        if is_newer {
            (self.table, self.heard_at) = (table, heard_at);
            self.cursor.clear();
            self.publish();
        }
        is_newer
    }

    fn publish(&self) {
        self.live.replace(self.table.iter().map(|(id, entry)| {
            let standing = weave_agent::Standing::default()
                .with_capabilities(entry.capabilities.clone())
                .with_suspension(entry.suspended);
            (id.clone(), entry.trust.into_iter().fold(standing, weave_agent::Standing::with_trust))
        }));
    }
}

pub(super) fn stored_suspensions(state_file: &StateFile) -> Result<Vec<SpiffeId>, StoredError> {
    let table: Table = state_file.read()?.content;
    Ok(table.into_iter().filter(|(_, entry)| entry.suspended).map(|(id, _)| id).collect())
}
