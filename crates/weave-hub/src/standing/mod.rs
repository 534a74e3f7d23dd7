//! What operators have set for each ID, and how it reaches agents.

mod change;
mod store;
mod table;
pub(crate) mod wire;

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout, timeout_at},
};
use weave_a2a::{CustomRequest, Error, ErrorKind, async_trait};
use weave_agent::{Asker, Operations, Owner};
use weave_id::SpiffeId;
use weave_tasks::{Records, StoreError};

use self::{
    store::{Entry, Head, Store},
    table::{Cursor, Table},
    wire::{SET, Standing, StandingChange, WATCH, Watch, WatchPage},
};
use crate::{HubSettings, stored};

/// How many IDs may have a standing. Every agent holds them all.
pub(crate) const MAX_SUBJECTS: usize = 20_000;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A replica that has not read the store for this long may have missed a suspension.
const MAX_STALENESS: Duration = Duration::from_secs(5);
const MAX_ATTEMPTS: usize = 64;

/// All standing, as this replica knows it. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Book(Arc<Inner>);

struct Inner {
    settings: Arc<HubSettings>,
    store: Store,
    table: RwLock<Table>,
    /// Held while the table is brought up to date or a change is made.
    turn: Mutex<()>,
    /// When the last successful reading of the store began.
    read_at: RwLock<Option<Instant>>,
    /// Wakes the watchers. It is true once the hub drains.
    news: watch::Sender<bool>,
    changes: watch::Sender<u64>,
}

impl Book {
    pub(crate) fn new(
        settings: Arc<HubSettings>,
        records: Arc<dyn Records>,
        changes: watch::Sender<u64>,
    ) -> Self {
        Self(Arc::new(Inner {
            settings,
            store: Store(records),
            table: RwLock::default(),
            turn: Mutex::default(),
            read_at: RwLock::default(),
            news: watch::Sender::new(false),
            changes,
        }))
    }

    pub(crate) fn is_suspended(&self, id: &SpiffeId) -> bool {
        self.0.table.read().of(id).is_some_and(Standing::is_suspended)
    }

    /// Whether `asker` is an operator who is not suspended.
    pub(crate) fn is_operator(&self, asker: &Owner) -> bool {
        self.0.settings.is_operator(asker) && !self.is_suspended(asker.actor())
    }

    /// The standing of `subject`, as `reader` may know it.
    pub(crate) fn shown(&self, subject: &SpiffeId, reader: &Owner) -> Option<Standing> {
        let mut standing = self.0.table.read().of(subject).filter(|standing| !standing.is_empty())?.clone();
        if subject != reader.actor() && !self.is_operator(reader) {
            standing.redact();
        }
        Some(standing)
    }

    /// Learns of every change that was made before this call.
    pub(crate) async fn sync(&self) -> Result<(), StoreError> {
        let asked_at = Instant::now();
        let _turn = self.0.turn.lock().await;
        // A crowd of askers shares one reading.
        if self.0.read_at.read().is_none_or(|read_at| read_at <= asked_at) {
            self.catch_up().await?;
        }
        Ok(())
    }

    pub(crate) async fn ensure_recent(&self) -> Result<(), Error> {
        let is_recent = self.0.read_at.read().is_some_and(|read_at| read_at.elapsed() < MAX_STALENESS);
        if is_recent { Ok(()) } else { self.sync_promptly().await }
    }

    /// Lets the watchers go, so that they turn to another replica.
    pub(crate) fn close(&self) {
        self.0.news.send_replace(true);
    }

    async fn sync_promptly(&self) -> Result<(), Error> {
        Ok(timeout(MAX_STALENESS, self.sync())
            .await
            .map_err(|late| StoreError::Unavailable(late.into()))??)
    }

    /// Needs the turn. Gives the head that the table now stands at.
    async fn catch_up(&self) -> Result<store::Found, StoreError> {
        let began = Instant::now();
        let found = self.0.store.head().await?;
        let (position, last) = (found.position(), found.head.as_ref().map(|head| head.last.clone()));
        let known = self.0.table.read().position().clone();
        if known != position {
            if known.is_just_before(&position) {
                self.0.table.write().advance(position, last);
            } else {
                let mut table = Table::default();
                table.advance(position, self.0.store.settled().await?.into_iter().chain(last));
                *self.0.table.write() = table;
            }
            self.announce();
        }
        *self.0.read_at.write() = Some(began);
        Ok(found)
    }

    fn announce(&self) {
        self.0.news.send_modify(|_| {});
        self.0.changes.send_modify(|count| *count += 1);
    }

    async fn set(&self, asker: Asker<'_>, change: StandingChange) -> Result<Standing, Error> {
        let operator = asker.owner().actor();
        if !self.0.settings.is_operator(asker.owner()) {
            return Err(asker.refuse("only an operator of the hub may set standing").await);
        }
        change.check(operator)?;
        if change.suspended == Some(true) && change.subject == *asker.agent_id() {
            return Err(Error::invalid_field("subject", "the hub cannot be suspended"));
        }
        let turn = self.0.turn.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            let found = self.catch_up().await?;
            // Asked of the very state that the change builds on, so that two operators cannot suspend each other.
            if self.is_suspended(operator) {
                drop(turn);
                return Err(asker.refuse("the caller is suspended").await);
            }
            let before = self.0.table.read().of(&change.subject).cloned();
            let after = change.applied_to(before.as_ref(), operator)?;
            match before {
                Some(before) if before.says_the_same_as(&after) => return Ok(before),
                None if after.is_empty() => return Ok(after),
                _ => self.0.table.read().ensure_room_for(&after)?,
            }
            let position = found.position().next();
            let last = Entry { sequence: position.sequence, standing: after.clone() };
            if self.0.store.append(found, &Head { epoch: position.epoch.clone(), last: last.clone() }).await?
            {
                self.0.table.write().advance(position, [last]);
                self.announce();
                let (subject, suspended) = (&after.subject, after.is_suspended());
                tracing::info!(%subject, %operator, suspended, trust = after.trust, "standing has changed");
                return Ok(after);
            }
        }
        Err(stored::contended().into())
    }

    async fn watch(&self, watcher: &Owner, watch: Watch) -> Result<WatchPage, Error> {
        let deadline = Instant::now() + Duration::from_millis(watch.wait_ms).min(MAX_WAIT);
        let mut news = self.0.news.subscribe();
        if *news.borrow_and_update() {
            return Err(Error::new(ErrorKind::Unavailable, "the hub is stopping; try again"));
        }
        let cursor = Cursor::parse(&watch.cursor);
        // The watcher may come from a replica that was ahead of us, and must never be set back.
        if cursor.as_ref().is_some_and(|cursor| self.0.table.read().can_continue(cursor)) {
            self.ensure_recent().await?;
        } else {
            self.sync_promptly().await?;
        }
        while cursor.as_ref().is_some_and(|cursor| self.0.table.read().is_at(cursor))
            && timeout_at(deadline, news.changed()).await.is_ok()
            && !*news.borrow_and_update()
        {}
        let mut page = self.0.table.read().page(cursor.as_ref());
        if !self.is_operator(watcher) {
            let others =
                page.update.standings.iter_mut().filter(|standing| standing.subject != *watcher.actor());
            others.for_each(Standing::redact);
        }
        Ok(page)
    }
}

#[async_trait]
impl Operations for Book {
    fn methods(&self) -> &'static [&'static str] {
        &[SET, WATCH]
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        Ok(match request.method() {
            SET => json!(self.set(asker, request.params()?).await?),
            _ => json!(self.watch(asker.owner(), request.params()?).await?),
        })
    }
}
