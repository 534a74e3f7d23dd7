//! Connections that each have a thread, so that a whole transaction is one trip there and back.
//!
//! The runtime's blocking pool would not do: there the store would queue behind the handlers' work.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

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

/// Jobs begin in the order in which they come. The threads end once this is dropped.
pub(super) struct Threads(mpsc::Sender<Job>);

impl Threads {
    /// `connect` is dropped after the last connection is closed.
    pub(super) fn start(
        count: usize,
        connect: impl Fn() -> rusqlite::Result<Connection> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>(QUEUE_LENGTH);
        let shared = Arc::new((Mutex::new(jobs), connect));
        for _ in 0..count {
            let shared = shared.clone();
            thread::Builder::new().name("weave-store".into()).spawn(move || {
                let ((jobs, connect), mut connection) = (&*shared, None);
                let next = || jobs.lock().blocking_recv();
                while let Some(job) = next() {
                    connection = job(connection, connect);
                }
            })?;
        }
        Ok(Self(sender))
    }

    /// Work that has not begun when its time is up never does. Work that has begun runs to its end.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        let (is_taken, (answer, mut answered)) = (Arc::new(AtomicBool::new(false)), oneshot::channel());
        let is_given_up = is_taken.clone();
        let job = move |connection: Option<Connection>, connect: &Connect| {
            if is_given_up.swap(true, SeqCst) {
                return connection;
            }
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
        timeout_at(begin_by, self.0.send(Box::new(job))).await.map_err(|_| too_slow())?.or(Err(STOPPED))?;
        let outcome = match timeout_at(begin_by, &mut answered).await {
            Err(_) if is_taken.swap(true, SeqCst) => timeout(WORK_LIMIT, answered).await,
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
