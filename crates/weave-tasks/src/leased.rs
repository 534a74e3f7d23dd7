//! Reading and writing a task as its lease holder, who waits out an outage of the store.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, Notify, SetOnce};
use weave_a2a::{ErrorKind, TaskId};

use crate::{
    RunError, StoreError,
    log::{Head, Lease, Write},
    signals::Listener,
    tasks::Tasks,
};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct LeasedTask {
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) id: TaskId,
    pub(crate) owner: Arc<str>,
    lease: Option<Lease>,
    /// The latest head that the holder has seen. Locking it keeps the holder's writes in order.
    head: Mutex<Head>,
    /// What a task that ran unsaved is first saved as, until its next write. That write may hold `head` already.
    promoted: parking_lot::Mutex<Option<Head>>,
    /// It goes with every write from the moment that it is set.
    pub(crate) link: parking_lot::Mutex<Option<Arc<str>>>,
    /// True once the task is stored with our lease, and false if it never will be. Reads and writes wait for
    /// either, and ask for the first by `needs_saving`.
    is_saved: SetOnce<bool>,
    pub(crate) needs_saving: Notify,
}

/// Follows a held task's head.
pub(crate) struct Watch<'a> {
    leased: &'a LeasedTask,
    listener: Listener,
    /// `None` if the store must be asked.
    head: Option<Head>,
}

impl LeasedTask {
    /// Holds the lease that `head` shows.
    pub(crate) fn new(tasks: Arc<Tasks>, head: Head) -> Self {
        Self { is_saved: SetOnce::new_with(Some(true)), ..Self::unsaved(tasks, head) }
    }

    /// For a task that runs before `head` is saved.
    pub(crate) fn unsaved(tasks: Arc<Tasks>, head: Head) -> Self {
        Self {
            tasks,
            id: head.id.clone(),
            owner: head.owner.clone(),
            lease: head.lease.clone(),
            head: Mutex::new(head),
            promoted: Default::default(),
            link: Default::default(),
            is_saved: SetOnce::new(),
            needs_saving: Notify::new(),
        }
    }

    pub(crate) fn note_promotion(&self, head: Head) {
        match self.head.try_lock() {
            Ok(mut known) => *known = head,
            Err(_) => *self.promoted.lock() = Some(head),
        }
    }

    /// Only the first call counts.
    pub(crate) fn note_saved(&self, is_saved: bool) {
        self.is_saved.set(is_saved).ok();
    }

    async fn saved(&self) -> Result<(), RunError> {
        if !self.is_saved.initialized() {
            self.needs_saving.notify_one();
        }
        if *self.is_saved.wait().await { Ok(()) } else { Err(RunError::Ended) }
    }

    /// Saves what `change` makes of the current head, if anything, unless the lease has passed to another.
    pub(crate) async fn write(
        &self,
        change: impl Fn(&Head) -> Result<Option<Write>, RunError>,
    ) -> Result<Head, RunError> {
        let mut head = self.head.lock().await;
        self.write_over(&mut head, change).await
    }

    /// Like [`write`](Self::write), but also once the lease has passed to another or is given up.
    pub(crate) async fn write_even_if_lost(
        &self,
        change: impl Fn(&Head) -> Result<Option<Write>, RunError>,
    ) -> Result<(), RunError> {
        match self.write(&change).await {
            Err(RunError::Ended) => {}
            saved => return saved.map(drop),
        }
        while let Some(write) = change(&self.read().await?)? {
            if self.tasks.commit(write).await?.is_some() {
                break;
            }
        }
        Ok(())
    }

    pub(crate) async fn check_growth(&self) -> Result<(), RunError> {
        self.tasks.check_growth(&*self.head.lock().await).await
    }

    /// Like [`write`](Self::write), unless the owner stores too much.
    pub(crate) async fn grow(
        &self,
        change: impl Fn(&Head) -> Result<Option<Write>, RunError>,
    ) -> Result<Head, RunError> {
        let mut head = self.head.lock().await;
        self.tasks.check_growth(&head).await?;
        self.write_over(&mut head, change).await
    }

    async fn write_over(
        &self,
        head: &mut Head,
        change: impl Fn(&Head) -> Result<Option<Write>, RunError>,
    ) -> Result<Head, RunError> {
        self.saved().await?;
        if let Some(promoted) = self.promoted.lock().take() {
            *head = promoted;
        }
        let stamp = fastrand::u32(1..);
        let mut is_fresh = false;
        loop {
            self.check_lease(head)?;
            let Some(mut write) = change(head)? else {
                // With no write, the version check cannot catch a stale head. Reload it once first.
                if std::mem::replace(&mut is_fresh, true) {
                    return Ok(head.clone());
                }
                *head = self.read().await?;
                continue;
            };
            write.head.stamp = stamp;
            write.head.link = self.link.lock().clone().or(write.head.link.take());
            let (before, attempted) = (write.before, write.head.state);
            match self.tasks.commit(write).await {
                Ok(Some(saved)) => {
                    *head = saved;
                    return Ok(head.clone());
                }
                Ok(None) => {}
                Err(error @ StoreError::Unavailable(_)) => self.pause(error.into()).await?,
                Err(error) => return Err(error.into()),
            }
            (*head, is_fresh) = (self.read().await?, true);
            if head.stamp == stamp {
                // If the state has changed since, that writer notifies the watcher.
                if head.state == attempted {
                    self.tasks.tell_watcher(head, before);
                }
                self.tasks.signals.announce(head, Vec::new());
                return Ok(head.clone());
            }
        }
    }

    /// Changes the head and adds no entry.
    pub(crate) async fn amend(&self, change: impl Fn(&mut Head)) -> Result<Head, RunError> {
        self.write(|head| {
            let mut write = head.appending([])?;
            change(&mut write.head);
            Ok(Some(write))
        })
        .await
    }

    pub(crate) fn watch(&self) -> Watch<'_> {
        Watch { leased: self, listener: self.tasks.signals.listen(&self.id), head: None }
    }

    /// Saves a read: `listener` must date from before `head` was written.
    pub(crate) fn watch_from(&self, listener: Listener, head: Head) -> Watch<'_> {
        Watch { leased: self, listener, head: Some(head) }
    }

    /// Runs a read again and again while the store is unavailable.
    pub(crate) async fn patiently<T, F>(&self, read: impl Fn() -> F) -> Result<T, RunError>
    where
        F: Future<Output = Result<T, weave_a2a::Error>>,
    {
        loop {
            match read().await {
                Ok(found) => return Ok(found),
                Err(error) => self.pause(error).await?,
            }
        }
    }

    /// Waits before another try, if `error` may pass and the engine has time.
    pub(crate) async fn pause(&self, error: weave_a2a::Error) -> Result<(), RunError> {
        match error.kind() {
            ErrorKind::TaskNotFound => Err(RunError::Ended),
            ErrorKind::Unavailable => {
                let pause = tokio::time::sleep(RETRY_PAUSE.mul_f32(0.5 + fastrand::f32()));
                self.tasks.halted.run_until_cancelled(pause).await.ok_or(RunError::Store(error))
            }
            _ => Err(RunError::Store(error)),
        }
    }

    pub(crate) async fn read(&self) -> Result<Head, RunError> {
        self.saved().await?;
        self.patiently(|| self.tasks.head(&self.owner, &self.id)).await
    }

    fn check_lease(&self, head: &Head) -> Result<(), RunError> {
        if head.lease == self.lease { Ok(()) } else { Err(RunError::Ended) }
    }
}

/// All of these are cancel-safe, and fail once the lease is lost.
impl Watch<'_> {
    pub(crate) async fn current(&mut self) -> Result<Head, RunError> {
        let head = match &self.head {
            Some(head) => head.clone(),
            None => self.head.insert(Box::pin(self.leased.read()).await?).clone(),
        };
        self.leased.check_lease(&head).map(|()| head)
    }

    pub(crate) async fn until(&mut self, condition: impl Fn(&Head) -> bool) -> Result<Head, RunError> {
        loop {
            let head = self.current().await?;
            if condition(&head) {
                return Ok(head);
            }
            self.head = self
                .listener
                .changed()
                .await
                .map(|news| if news.version > head.version { news } else { head });
        }
    }

    /// Waits for a later version than `head`, but no longer than `pause`.
    pub(crate) async fn change_within(&mut self, head: &Head, pause: Duration) -> Result<(), RunError> {
        let changed = tokio::time::timeout(pause, self.until(|now| now.version > head.version));
        changed.await.ok().transpose().map(drop)
    }

    /// Takes note of the holder's own write.
    pub(crate) fn saw(&mut self, head: Head) {
        if self.head.as_ref().is_some_and(|known| known.version < head.version) {
            self.head = Some(head);
        }
    }
}
