//! Which agents exist, and what they offer.
//!
//! The store is the truth. Each replica answers from an index in memory, which takes its own writes at once and
//! those of other replicas by polling.

mod allowance;
mod discovery;
mod filter;
mod following;
mod index;
mod membership;
mod presence;
mod profile;
mod store;
pub(crate) mod wire;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::sync::watch;
use weave_a2a::{CustomRequest, Error, Timestamp, async_trait};
use weave_agent::{Asker, Operations};
use weave_identity::Identity;
use weave_tasks::Records;

use self::{
    allowance::Allowance,
    index::Index,
    presence::Judge,
    store::Store,
    wire::{DISCOVER, HEARTBEAT, LEAVE, REGISTER, Renewed},
};
use crate::{HubSettings, standing::Book};

const REGISTRATIONS_PER_SECOND: u32 = 10;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Registry(Arc<Inner>);

struct Inner {
    settings: Arc<HubSettings>,
    identity: Identity,
    store: Store,
    book: Book,
    index: RwLock<Index>,
    /// Shared with each new agent whose registration is under way, which so counts towards the limit.
    joining: Arc<()>,
    /// When the store last answered a poll.
    polled_at: Mutex<Timestamp>,
    registrations: Allowance,
    listings: Allowance,
    changes: watch::Sender<u64>,
}

impl Registry {
    pub(crate) fn new(
        settings: Arc<HubSettings>,
        records: Arc<dyn Records>,
        identity: Identity,
        book: Book,
        changes: watch::Sender<u64>,
    ) -> Self {
        let judge = Judge { lapse: settings.lapse(), lifetime: settings.lifetime(), outage: None };
        Self(Arc::new(Inner {
            identity,
            store: Store(records),
            book,
            index: RwLock::new(Index::new(judge)),
            joining: Arc::default(),
            polled_at: Mutex::new(Timestamp::now()),
            registrations: Allowance::new("registrations", REGISTRATIONS_PER_SECOND),
            listings: Allowance::new("discovered agents", settings.discovery_rate),
            changes,
            settings,
        }))
    }
}

#[async_trait]
impl Operations for Registry {
    fn methods(&self) -> &'static [&'static str] {
        &[REGISTER, HEARTBEAT, LEAVE, DISCOVER]
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        Ok(match request.method() {
            REGISTER => json!(self.register(asker, request.params()?).await?),
            HEARTBEAT => json!(Renewed { lease: self.heartbeat(asker.id(), request.params()?).await? }),
            LEAVE => {
                self.leave(asker.id(), request.params()?).await?;
                json!({})
            }
            _ => json!(self.discover(asker, request.params()?).await?),
        })
    }
}
