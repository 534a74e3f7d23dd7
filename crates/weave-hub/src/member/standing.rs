//! Follows the hub's standing, and keeps it on disk so that a restart lifts no suspension.

use std::{collections::BTreeMap, error::Error, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use weave_a2a::async_trait;
use weave_agent::{AgentHandle, Companion, LiveStanding};
use weave_id::SpiffeId;

use super::{
    pause::Outage,
    shelf::{Shelf, StoredError},
};
use crate::{HubClient, StandingUpdate, standing::MAX_SUBJECTS};

pub(super) const FILE: &str = "standing.json";

/// How long a start waits for a hub that neither answers nor refuses.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long a slow disk may hold a suspension back.
const SAVING_TIME: Duration = Duration::from_secs(1);
/// So that a hub which answers at once cannot make us spin.
const BREATH: Duration = Duration::from_millis(100);

type Table = BTreeMap<SpiffeId, Entry>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    capabilities: Vec<String>,
    trust: Option<u8>,
    suspended: bool,
}

pub(super) struct Follower {
    hub: HubClient,
    shelf: Shelf,
    live: LiveStanding,
    table: Table,
    cursor: String,
    is_saved: bool,
}

#[async_trait]
impl Companion for Follower {
    fn name(&self) -> &'static str {
        "the watch on the hub's standing"
    }

    /// An agent that cannot tell whom it must refuse, or could not remember it, does not start.
    async fn prepare(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.table = self.shelf.read()?;
        self.shelf.write(self.table.clone()).await?;
        self.publish();
        if let Ok(Ok(update)) = timeout(FIRST_ANSWER_TIME, self.hub.watch_standing("")).await {
            self.take(update).await;
        }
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
    pub(super) fn new(hub: HubClient, shelf: Shelf, live: LiveStanding) -> Self {
        Self { hub, shelf, live, table: Table::new(), cursor: String::new(), is_saved: true }
    }

    async fn follow(&mut self) {
        let mut outage = Outage::of("follow the hub's standing");
        loop {
            let pause = match self.hub.watch_standing(&self.cursor).await {
                Ok(update) => {
                    outage.end();
                    self.take(update).await;
                    BREATH
                }
                Err(error) => outage.after(&error),
            };
            sleep(pause).await;
            if !self.is_saved {
                self.is_saved = self.shelf.write(self.table.clone()).await.is_ok();
            }
        }
    }

    async fn take(&mut self, update: StandingUpdate) {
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
        if table != self.table {
            self.table = table;
            self.save_and_publish().await;
        }
    }

    /// Saved first, so that a suspension which has been felt outlasts a crash.
    async fn save_and_publish(&mut self) {
        let shelf = self.shelf.clone();
        let mut saving = std::pin::pin!(shelf.write(self.table.clone()));
        let in_time = timeout(SAVING_TIME, &mut saving).await;
        self.publish();
        let saved = match in_time {
            Ok(saved) => saved,
            Err(_) => saving.await,
        };
        self.is_saved = saved.is_ok();
        if let Err(error) = saved {
            tracing::error!(%error, "the new standing holds, but a restart with the hub down would lose it");
        }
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

pub(super) fn stored_suspensions(shelf: &Shelf) -> Result<Vec<SpiffeId>, StoredError> {
    let table: Table = shelf.read()?;
    Ok(table.into_iter().filter(|(_, entry)| entry.suspended).map(|(id, _)| id).collect())
}
