//! Calls that go on in this process after their request was answered with a task. A restart loses them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;
use weave_agent::{Requester, a2a::Timestamp};

use crate::mcp::{
    fleet::{AT_WORK, Outcome, PeerTask, tool_error},
    message::{INTERNAL_ERROR, RpcError},
};

/// Longer than an approval request stays open by default.
pub(super) const LONGEST_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const RESULT_KEPT: Duration = Duration::from_secs(60 * 60);
/// For one scope, and for all.
const MAX_TASKS: [usize; 2] = [256, 8192];
const MAX_BYTES: [usize; 2] = [16 << 20, 256 << 20];

#[derive(Default)]
pub(super) struct LocalTasks(Mutex<HashMap<Arc<str>, Vec<Entry>>>);

struct Entry {
    task: Arc<LocalTask>,
    /// Its call's, or its result's.
    bytes: usize,
    /// Ends its work, or the wait to forget it.
    _running: DropGuard,
}

pub(super) struct LocalTask {
    pub(super) id: String,
    pub(super) created: Timestamp,
    /// The tool and its arguments.
    call: String,
    /// What the call has been seen to wait for.
    pending: watch::Receiver<Option<String>>,
    end: watch::Sender<Option<(Outcome, Timestamp)>>,
    is_delivered: AtomicBool,
}

impl LocalTasks {
    /// Forgets the results that have been delivered if `scope` is short of room, and fails if it still is.
    pub(super) fn make_room(&self, scope: &str) -> Result<(), RpcError> {
        let full =
            || RpcError::new(INTERNAL_ERROR, "too many tasks are open; fetch their results or cancel some");
        if has_room(&mut self.0.lock(), scope, 1, 0) { Ok(()) } else { Err(full()) }
    }

    pub(super) fn start(
        self: &Arc<Self>,
        requester: Requester,
        scope: Arc<str>,
        call: String,
        pending: watch::Receiver<Option<String>>,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) -> Arc<LocalTask> {
        let (id, created, end) = (Uuid::new_v4().to_string(), Timestamp::now(), watch::Sender::new(None));
        let task = Arc::new(LocalTask { id, created, call, pending, end, is_delivered: false.into() });
        let running = CancellationToken::new();
        // The work holds the arguments too.
        let entry =
            Entry { task: task.clone(), bytes: 2 * task.call.len(), _running: running.clone().drop_guard() };
        self.0.lock().entry(scope.clone()).or_default().push(entry);
        let (all, own) = (self.clone(), task.clone());
        tokio::spawn(running.run_until_cancelled_owned(async move {
            tokio::select! {
                biased;
                () = own.has_ended() => {}
                outcome = timeout(LONGEST_LIFE, work) => {
                    let expired = Outcome::Canceled("the task has expired".into());
                    own.end(outcome.map_or(expired, |outcome| all.keep(&scope, &own, outcome)));
                }
            }
            let kept = sleep(own.created.after(own.life()).remaining());
            match requester.task() {
                Some(_) => drop(requester.unless_ended(kept).await),
                // A person comes back with a new token.
                None => kept.await,
            }
            let mut scopes = all.0.lock();
            scopes
                .get_mut(&scope)
                .into_iter()
                .for_each(|own_scope| own_scope.retain(|it| it.task.id != own.id));
            scopes.retain(|_, entries| !entries.is_empty());
        }));
        task
    }

    pub(super) fn get(&self, scope: &str, id: &str) -> Option<Arc<LocalTask>> {
        self.find(scope, |task| task.id == id)
    }

    /// The task of the same call, if that is pending.
    pub(super) fn pending(&self, scope: &str, call: &str) -> Option<Arc<LocalTask>> {
        self.find(scope, |task| {
            task.call == call && task.pending.borrow().is_some() && task.end.borrow().is_none()
        })
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    fn find(&self, scope: &str, is_it: impl Fn(&LocalTask) -> bool) -> Option<Arc<LocalTask>> {
        self.0.lock().get(scope)?.iter().map(|entry| &entry.task).find(|task| is_it(task)).cloned()
    }

    /// Counts a result against the limits, or replaces it with an error.
    fn keep(&self, scope: &str, task: &LocalTask, outcome: Outcome) -> Outcome {
        let Outcome::Over(Ok(result)) = &outcome else { return outcome };
        let (mut scopes, bytes) = (self.0.lock(), result.get().len());
        if !has_room(&mut scopes, scope, 0, bytes) {
            return Outcome::Over(Ok(tool_error(
                "the call was made, but too many results wait to be fetched",
            )));
        }
        let entry = scopes.get_mut(scope).into_iter().flatten().find(|entry| entry.task.id == task.id);
        entry.into_iter().for_each(|entry| entry.bytes = task.call.len() + bytes);
        outcome
    }
}

impl LocalTask {
    /// False if it had ended.
    pub(super) fn end(&self, outcome: Outcome) -> bool {
        self.end.send_if_modified(|end| end.is_none() && end.replace((outcome, Timestamp::now())).is_none())
    }

    pub(super) fn why(&self) -> String {
        self.pending.borrow().clone().unwrap_or_else(|| AT_WORK.into())
    }

    /// How it stands. With `delivers`, the client is given the result, if there is one.
    pub(super) fn look(&self, delivers: bool) -> Outcome {
        let Some((outcome, _)) = self.end.borrow().clone() else { return Outcome::Unsent(self.why()) };
        let is_delivered =
            matches!(outcome, Outcome::Canceled(_)) || delivers && matches!(outcome, Outcome::Over(_));
        self.is_delivered.fetch_or(is_delivered, Relaxed);
        outcome
    }

    pub(super) async fn ended(&self) -> Outcome {
        self.has_ended().await;
        self.look(true)
    }

    /// The peer's task that has taken its place.
    pub(super) fn at_peer(&self) -> Option<PeerTask> {
        match &*self.end.borrow() {
            Some((Outcome::Open(at, _) | Outcome::Question(at, _), _)) => Some(at.clone()),
            _ => None,
        }
    }

    /// For how long from its start it is known.
    pub(super) fn life(&self) -> Duration {
        match &*self.end.borrow() {
            Some((Outcome::Over(_) | Outcome::Canceled(_), at)) => {
                let took = u64::try_from(at.unix_millis() - self.created.unix_millis()).unwrap_or(0);
                Duration::from_millis(took) + RESULT_KEPT
            }
            _ => LONGEST_LIFE,
        }
    }

    async fn has_ended(&self) {
        self.end.subscribe().wait_for(Option::is_some).await.ok();
    }
}

fn has_room(scopes: &mut HashMap<Arc<str>, Vec<Entry>>, scope: &str, tasks: usize, bytes: usize) -> bool {
    let fits = |scopes: &HashMap<Arc<str>, Vec<Entry>>, level: usize| {
        let counted =
            scopes.iter().filter(|(name, _)| level == 1 || ***name == *scope).flat_map(|(_, all)| all);
        let (tasks, bytes) = counted.fold((tasks, bytes), |(tasks, bytes), it| (tasks + 1, bytes + it.bytes));
        tasks <= MAX_TASKS[level] && bytes <= MAX_BYTES[level]
    };
    (0..2).all(|level| {
        fits(scopes, level) || {
            let short = scopes.iter_mut().filter(|(name, _)| level == 1 || ***name == *scope);
            short.for_each(|(_, entries)| entries.retain(|entry| !entry.task.is_delivered.load(Relaxed)));
            scopes.retain(|_, entries| !entries.is_empty());
            fits(scopes, level)
        }
    })
}
