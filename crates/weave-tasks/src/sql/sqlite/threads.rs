//! Connections that each have a thread, so that a whole transaction is one trip there and back.
//!
//! The runtime's blocking pool would not do: there the store would queue behind the handlers' work.

use std::{io, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};
use weave_a2a::BoxError;

use crate::sql::backend::{WAIT_LIMIT, WORK_LIMIT, too_slow};

const QUEUE_LENGTH: usize = 1024;
const STOPPED: &str = "the store's thread has stopped";

/// Takes the thread's connection, if it has one yet, and gives it back unless it has failed.
type Job = Box<dyn FnOnce(Option<Connection>, &Connect) -> Option<Connection> + Send>;
type Connect = dyn Fn() -> rusqlite::Result<Connection> + Send + Sync;

/// Jobs begin in the order in which they come. Dropping this waits until the connections are closed.
pub(super) struct Threads {
    jobs: mpsc::Sender<Job>,
    /// Dropped after `jobs`, whose end makes the threads end.
    _end: End,
}

/// Waits for the threads, which each hold a sender. Closing moves the write-ahead log into the file, and a process
/// that ended before that would leave a file that lacks its latest commits.
struct End(Mutex<std::sync::mpsc::Receiver<()>>);

impl Drop for End {
    fn drop(&mut self) {
        self.0.get_mut().recv_timeout(WORK_LIMIT).ok();
    }
}

impl Threads {
    /// `connect` is dropped after the last connection is closed.
    pub(super) fn start(
        count: usize,
        connect: impl Fn() -> rusqlite::Result<Connection> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>(QUEUE_LENGTH);
        let shared = Arc::new((Mutex::new(jobs), connect));
        let (running, end) = std::sync::mpsc::channel();
        for _ in 0..count {
            let (shared, running) = (shared.clone(), running.clone());
            thread::Builder::new().name("weave-store".into()).spawn(move || {
                let ((jobs, connect), mut connection) = (&*shared, None);
                let next = || jobs.lock().blocking_recv();
                while let Some(job) = next() {
                    connection = job(connection, connect);
                }
                drop((connection, running));
            })?;
        }
        Ok(Self { jobs: sender, _end: End(end.into()) })
    }

    /// Work that has not begun when its time is up never does. Work that has begun runs to its end.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.run_within(WORK_LIMIT, work).await
    }

    pub(super) async fn run_within<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        // The thread takes the work to do it, or we take it to give it up.
        let (work, (answer, mut answered)) = (Arc::new(Mutex::new(Some(work))), oneshot::channel());
        let offered = work.clone();
        let job = move |connection: Option<Connection>, connect: &Connect| {
            let Some(work) = offered.lock().take() else { return connection };
            let done = (connection.map_or_else(connect, Ok))
                .and_then(|mut connection| Ok((work(&mut connection)?, connection)));
            let (outcome, connection) = match done {
                Ok((value, connection)) => (Ok(value), Some(connection)),
                Err(error) => (Err(error), None),
            };
            answer.send(outcome).ok();
            connection
        };
        let begin_by = Instant::now() + WAIT_LIMIT;
        timeout_at(begin_by, self.jobs.send(Box::new(job)))
            .await
            .map_err(|_| too_slow())?
            .or(Err(STOPPED))?;
        let outcome = match timeout_at(begin_by, &mut answered).await {
            Err(_) if work.lock().take().is_none() => timeout(limit, answered).await,
            outcome => outcome,
        };
        Ok(outcome.map_err(|_| too_slow())?.or(Err(STOPPED))??)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_work_is_not_overtaken_and_what_was_given_up_behind_it_never_begins() {
        let threads = Threads::start(1, Connection::open_in_memory).unwrap();
        let ((begin, begun), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
        let make =
            |table| move |store: &mut Connection| store.execute(&format!("CREATE TABLE {table} (a)"), []);
        let slow = threads.run(move |store| {
            begin.send(()).unwrap();
            resumed.recv().ok();
            make("slow")(store)
        });
        let behind = async {
            begun.recv().unwrap();
            threads.run(make("behind")).await
        };
        let (slow, behind) = futures::join!(slow, behind);
        assert!(slow.is_err() && behind.is_err());

        tokio::time::resume();
        drop(resume);
        let sql = "SELECT group_concat(name) FROM sqlite_schema";
        let tables: String = threads.run(|store| store.query_one(sql, [], |row| row.get(0))).await.unwrap();
        assert_eq!(tables, "slow");
    }
}
