//! A few connections, each use of which has a time limit.
//!
//! The pool of sqlx pings a returned connection without a limit, so a silent network would use up its places.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::Connection;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use crate::sql::backend::{WAIT_LIMIT, WORK_LIMIT, too_slow};

/// A connection that has been idle for longer is tested before use.
const TRUST_IDLE: Duration = Duration::from_secs(1);

type Connect<C> = dyn Fn() -> BoxFuture<'static, sqlx::Result<C>> + Send + Sync;

pub(super) struct Connections<C> {
    connect: Box<Connect<C>>,
    places: Arc<Semaphore>,
    idle: Mutex<Vec<(C, Instant)>>,
}

impl<C: Connection + 'static> Connections<C> {
    pub(super) fn new(
        size: usize,
        connect: impl Fn() -> BoxFuture<'static, sqlx::Result<C>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            connect: Box::new(connect),
            places: Arc::new(Semaphore::new(size)),
            idle: Mutex::default(),
        })
    }

    /// Runs `work` to its end even if the caller goes away. A connection that fails is never used again.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl for<'c> FnOnce(&'c mut C) -> BoxFuture<'c, sqlx::Result<T>> + Send + 'static,
    ) -> sqlx::Result<T> {
        let (place, this) = (self.turn().await?, self.clone());
        let running = tokio::spawn(async move {
            let _place = place;
            let mut connection = within(WAIT_LIMIT, this.take()).await?;
            let outcome = within(WORK_LIMIT, work(&mut connection)).await;
            this.give_back(connection, outcome)
        });
        running.await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }

    pub(super) async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for (connection, _) in idle {
            within(WAIT_LIMIT, connection.close()).await.ok();
        }
    }

    async fn turn(&self) -> sqlx::Result<OwnedSemaphorePermit> {
        let turn = async { self.places.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed) };
        within(WAIT_LIMIT, turn).await
    }

    fn give_back<T>(&self, connection: C, outcome: sqlx::Result<T>) -> sqlx::Result<T> {
        match &outcome {
            Ok(_) => self.idle.lock().push((connection, Instant::now())),
            // What cut off one has most likely cut off the rest.
            Err(_) => self.idle.lock().clear(),
        }
        outcome
    }

    async fn take(&self) -> sqlx::Result<C> {
        let latest = self.idle.lock().pop();
        if let Some((mut connection, since)) = latest {
            if since.elapsed() < TRUST_IDLE || within(WAIT_LIMIT / 2, connection.ping()).await.is_ok() {
                return Ok(connection);
            }
            self.idle.lock().clear();
        }
        (self.connect)().await
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(too_slow().into()))
}
