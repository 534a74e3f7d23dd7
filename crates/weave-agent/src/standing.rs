//! Standing that changes while the agent runs.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::watch;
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
pub struct LiveStanding(watch::Sender<Arc<Table>>);

pub(crate) type Table = HashMap<SpiffeId, Standing>;

/// Tells a call that some standing has changed.
pub(crate) struct StandingChanges(Option<watch::Receiver<Arc<Table>>>);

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
    /// Puts `all` in place of everything that was said before.
    pub fn replace(&self, all: impl IntoIterator<Item = (SpiffeId, Standing)>) {
        let new: Table = all.into_iter().collect();
        self.0.send_if_modified(|table| {
            let is_changed = **table != new;
            *table = Arc::new(new);
            is_changed
        });
    }

    pub(crate) fn is_suspended(&self, id: &SpiffeId) -> bool {
        self.0.borrow().get(id).is_some_and(|standing| standing.is_suspended)
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.0.borrow().clone()
    }

    pub(crate) fn of(&self, id: &SpiffeId) -> Option<Standing> {
        self.0.borrow().get(id).cloned()
    }
}

impl StandingChanges {
    pub(crate) fn of(live: Option<&LiveStanding>) -> Self {
        Self(live.map(|live| {
            let mut changes = live.0.subscribe();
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
