//! A few connections, each use of which has a time limit.
//!
//! The pool of sqlx pings a returned connection without a limit, so a silent network would use up its places.

use std::{io, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::Connection;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// For a turn at a connection or in a group.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// Longer than the database's own limits, so that we seldom give up on a write that it goes on to commit.
const WORK_LIMIT: Duration = Duration::from_secs(8);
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

    /// Runs `work` on a thread of its own. On a busy runtime each of its statements would queue behind every request,
    /// and in the runtime's blocking pool it would queue behind the handlers' work.
    ///
    /// Past the time limit it goes on and keeps its place, so that no later work overtakes it.
    #[cfg(feature = "sqlite")]
    pub(super) async fn run_apart<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl for<'c> FnOnce(&'c mut C) -> BoxFuture<'c, sqlx::Result<T>> + Send + 'static,
    ) -> sqlx::Result<T> {
        let (place, this) = (self.turn().await?, self.clone());
        let mut connection = within(WAIT_LIMIT, self.take()).await?;
        let (runtime, (answer, answered)) =
            (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
        std::thread::Builder::new().name("weave-store".into()).spawn(move || {
            let _place = place;
            let outcome = runtime.block_on(work(&mut connection));
            answer.send(this.give_back(connection, outcome)).ok();
        })?;
        within(WORK_LIMIT, async { answered.await.map_err(|_| sqlx::Error::WorkerCrashed)? }).await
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
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(too_slow()))
}

pub(super) fn too_slow() -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no answer in time").into()
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use std::{pin::pin, sync::mpsc};

    use sqlx::{Executor, SqliteConnection};
    use tokio::sync::oneshot;

    use super::*;

    fn one_connection() -> Arc<Connections<SqliteConnection>> {
        Connections::new(1, || Box::pin(SqliteConnection::connect("sqlite::memory:")))
    }

    #[tokio::test]
    async fn work_apart_goes_on_while_the_runtime_is_busy() {
        let ((begin, begun), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
        let (connections, (end, ended)) = (one_connection(), mpsc::channel());
        let mut running = pin!(connections.run_apart(move |connection| {
            Box::pin(async move {
                begin.send(()).unwrap();
                resumed.await.unwrap();
                connection.execute("SELECT 1").await?;
                end.send(()).unwrap();
                Ok(())
            })
        }));
        tokio::select! { _ = &mut running => panic!("it ended early"), _ = begun => {} }
        resume.send(()).unwrap();
        // This blocks the runtime's only thread.
        ended.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    #[tokio::test]
    async fn work_apart_that_was_given_up_on_is_not_overtaken() {
        let ((begin, begun), (resume, resumed)) = (oneshot::channel(), oneshot::channel::<()>());
        let connections = one_connection();
        let slow = connections.run_apart(move |_| {
            Box::pin(async move {
                begin.send(()).unwrap();
                Ok(resumed.await)
            })
        });
        let (outcome, ()) = tokio::join!(slow, async {
            begun.await.unwrap();
            tokio::time::pause();
            tokio::time::advance(WORK_LIMIT * 2).await;
            tokio::time::resume();
        });
        assert!(outcome.is_err());
        assert_eq!(connections.places.available_permits(), 0);
        drop(resume);
        connections.run_apart(|connection| Box::pin(connection.ping())).await.unwrap();
    }
}
