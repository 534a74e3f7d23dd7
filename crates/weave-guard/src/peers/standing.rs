//! Standing that changes while the agent runs.

use std::{collections::HashMap, sync::Arc};

use tokio::{sync::watch, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;
use weave_id::SpiffeId;

/// What an operator says of one ID. The default says nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[must_use]
pub struct Standing {
    pub(crate) capabilities: Vec<String>,
    pub(crate) trust: Option<u8>,
    #[serde(rename = "suspended")]
    is_suspended: bool,
}

/// The standing of agents as it is now, for [`Roster::with_live_standing`](crate::Roster::with_live_standing).
/// Clones share it.
///
/// A change counts from the next decision, and the open streams that it concerns are decided again.
#[derive(Debug, Clone, Default)]
pub struct LiveStanding {
    state: watch::Sender<State>,
    _updater: Option<Arc<AbortOnDropHandle<()>>>,
}

#[derive(Debug, Default)]
struct State {
    table: Arc<StandingTable>,
    /// The hub that has yet to say what the standing is.
    awaited: Option<SpiffeId>,
}

pub(crate) type StandingTable = HashMap<SpiffeId, Standing>;

/// Tells a call that some standing has changed.
pub(crate) struct StandingChanges(Option<watch::Receiver<State>>);

impl Standing {
    /// Grants these capabilities, beside those in the roster.
    pub fn with_capabilities(self, capabilities: Vec<String>) -> Self {
        Self { capabilities, ..self }
    }

    /// Gives this score, from 0 to 100, in place of the one in the roster.
    pub fn with_trust(self, trust: u8) -> Self {
        Self { trust: Some(trust.min(100)), ..self }
    }

    /// Refuses the ID as caller, as callee and in a chain, whatever policy and mode say.
    pub fn with_suspension(self, is_suspended: bool) -> Self {
        Self { is_suspended, ..self }
    }
}

impl LiveStanding {
    /// Standing that is unknown until the first [`replace`](Self::replace). Until then every call is refused as
    /// unavailable, except those to `hub` and an agent's look at its own health and logs.
    pub fn awaiting(hub: SpiffeId) -> Self {
        Self { state: watch::Sender::new(State { awaited: Some(hub), ..State::default() }), _updater: None }
    }

    /// Ends `updater` once this value and the clones that are made of it from now on are dropped.
    #[must_use]
    pub fn updated_by(self, updater: JoinHandle<()>) -> Self {
        Self { _updater: Some(Arc::new(AbortOnDropHandle::new(updater))), ..self }
    }

    /// Puts `all` in place of everything that was said before.
    pub fn replace(&self, all: impl IntoIterator<Item = (SpiffeId, Standing)>) {
        let new: StandingTable = all.into_iter().collect();
        self.state.send_if_modified(|state| {
            let is_changed = state.awaited.is_some() || *state.table != new;
            *state = State { table: Arc::new(new), awaited: None };
            is_changed
        });
    }

    /// Whether it has been said what the standing is.
    pub fn is_known(&self) -> bool {
        self.state.borrow().awaited.is_none()
    }

    /// Waits until it [is known](Self::is_known).
    pub async fn known(&self) {
        self.state.subscribe().wait_for(|state| state.awaited.is_none()).await.ok();
    }

    pub(crate) fn awaited(&self) -> Option<SpiffeId> {
        self.state.borrow().awaited.clone()
    }

    pub(crate) fn is_suspended(&self, id: &SpiffeId) -> bool {
        self.state.borrow().table.get(id).is_some_and(|standing| standing.is_suspended)
    }

    pub(crate) fn table(&self) -> Arc<StandingTable> {
        self.state.borrow().table.clone()
    }

    pub(crate) fn of(&self, id: &SpiffeId) -> Option<Standing> {
        self.state.borrow().table.get(id).cloned()
    }
}

impl StandingChanges {
    pub(crate) fn of(live: Option<&LiveStanding>) -> Self {
        Self(live.map(|live| {
            let mut changes = live.state.subscribe();
            // The call's input was made a moment ago, and a change may have fallen in between.
            changes.mark_changed();
            changes
        }))
    }

    /// Cancel-safe.
    pub(crate) async fn changed(&mut self) {
        if let Some(changes) = &mut self.0
            && changes.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
