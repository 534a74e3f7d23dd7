use std::time::Duration;

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::to_raw_value;
use weave_a2a::{TaskId, Timestamp};

use super::{
    Abort, Run, RunError, Wait,
    activity::{Awaited, Doing},
    journal::Occurrences,
};
use crate::{
    log::entry::{Entry, Record},
    log::{Head, Write},
};

/// Replay does no real work, so one that stands still this long has met code that asks for other steps.
const REPLAY_STALL: Duration = Duration::from_secs(3);
/// Below this, parking and replaying would cost more than staying in memory.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const DIGEST_CHARS: usize = 32;
const SHOWN_DIGEST_CHARS: usize = 3;

tokio::task_local! {
    static PERFORMING: Performing;
}

/// The step whose work is being done.
struct Performing {
    task: TaskId,
    idempotency_key: String,
    inner: Mutex<Occurrences>,
}

/// One occurrence of something that a task must not do again once it is recorded.
///
/// Ask for its [`recorded`](Self::recorded) result first. If there is none, [`start`](Self::start) it, do the work
/// and [`record`](Self::record) it. Await nothing between getting the result and giving it to the executor, or
/// a race may go another way in a replay. In a task that is not durable nothing is ever recorded.
pub struct Step {
    pub(super) run: Run,
    /// The name and occurrence; `None` if the step is not journaled.
    key: Option<String>,
    /// For a step within another's work: the other's idempotency key, with the name and occurrence there.
    inner_key: Option<String>,
    number: u64,
}

impl Run {
    /// The next step of that name.
    pub fn step(&self, name: &str) -> Step {
        if !self.0.is_durable {
            return self.open_step(None);
        }
        // A replay skips a recorded step's inside, so it would never ask for steps that were taken there.
        let inner_key = PERFORMING.try_with(|outer| {
            let key = || format!("{} {}", outer.idempotency_key, outer.inner.lock().next_key(name));
            (outer.task == *self.task_id()).then(key)
        });
        if let Ok(inner_key @ Some(_)) = inner_key {
            return Step { run: self.clone(), key: None, inner_key, number: 0 };
        }
        let mut key = None;
        self.0.journal.send_if_modified(|journal| {
            key = Some(journal.next_key(name));
            key.as_ref().is_some_and(|key| journal.has_started(key))
        });
        self.open_step(key)
    }

    /// Does something that a replay will not do again. Its steps and its output are not journaled, so they cannot be
    /// taken for later ones.
    pub async fn outside_journal<F: Future>(&self, work: F) -> F::Output {
        Step { run: self.clone(), key: None, inner_key: None, number: 0 }.perform(work).await
    }

    fn open_step(&self, key: Option<String>) -> Step {
        let mut number = 0;
        if key.is_some() {
            self.0.activity.send_modify(|activity| number = activity.open());
        }
        Step { run: self.clone(), key, inner_key: None, number }
    }

    /// Holds the task of an executor that ended without asking for everything that was recorded.
    pub(crate) fn leftovers(&self) -> Option<Abort> {
        let journal = self.0.is_durable.then(|| self.0.journal.borrow())?;
        journal
            .unreplayed()
            .map(|skipped| mismatch(format!("it ended without reaching `{}`", step_label(skipped))))
    }
}

impl Step {
    /// The same for every try of this step, and for no other. Give it to whatever has the effect.
    pub fn idempotency_key(&self) -> String {
        let Some(key) = self.key.as_ref().or(self.inner_key.as_ref()) else {
            return TaskId::generate().to_string();
        };
        let digest = crate::digest::sha256(key.as_bytes());
        format!(
            "{}-{:016x}",
            self.run.task_id(),
            u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
        )
    }

    /// Its name and occurrence, if it is [journaled](Self::is_journaled).
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Whether its result is recorded: it is a durable task's, and not within another step's work.
    pub fn is_journaled(&self) -> bool {
        self.key.is_some()
    }

    /// What an earlier run recorded. Gives `None` only once the steps that earlier runs took have been asked for,
    /// so that changed code is stopped before it has any new effect.
    pub async fn recorded<T: DeserializeOwned>(&self) -> Option<T> {
        let Some(key) = &self.key else {
            self.stay_if_dry().await;
            return None;
        };
        // Lets every branch of a race name its step before one of them wins.
        tokio::task::yield_now().await;
        if let Some(skipped) = self.await_turn(key).await {
            let problem =
                format!("it asks for `{}` without reaching `{}`", step_label(key), step_label(&skipped));
            return self.run.abort(mismatch(problem)).await;
        }
        let mut found = None;
        self.run.0.journal.send_if_modified(|journal| {
            found = journal.take_result(key);
            found.is_some()
        });
        match found.map(|value| serde_json::from_str(value.get()).ok()) {
            Some(None) => {
                let problem = format!("the recorded result of `{}` is of another type", step_label(key));
                self.run.abort(mismatch(problem)).await
            }
            Some(found) => found,
            None => {
                self.stay_if_dry().await;
                self.stay_if_leaving().await;
                None
            }
        }
    }

    /// Never returns if new effects are left to the next run.
    pub(super) async fn stay_if_leaving(&self) {
        if self.run.0.activity.borrow().is_leaving {
            self.attached();
            std::future::pending().await
        }
    }

    async fn stay_if_dry(&self) {
        if self.run.is_dry() {
            std::future::pending().await
        }
    }

    /// Whether an earlier run [started](Self::start) it and recorded no result.
    pub fn has_started(&self) -> bool {
        self.key.as_ref().is_some_and(|key| self.run.0.journal.borrow().has_started(key))
    }

    /// Records that the step's effect may happen from here on. A later run must then ask for this step before it
    /// takes a new one, so that changed code cannot have the effect again under another key.
    pub async fn start(&self) -> Result<(), RunError> {
        // Writing it again would count as progress, and a step that kills its process would run for ever.
        let Some(key) = self.key.as_ref().filter(|_| !self.has_started()) else { return Ok(()) };
        let write = |head: &Head| Ok(head.appending([Entry::of_step(key.clone(), Record::Started)])?);
        self.run.write(write).await.map(drop)
    }

    /// Does the step's work. What the run is asked to do inside is part of this step, and not journaled apart.
    pub async fn perform<F: Future>(&self, work: F) -> F::Output {
        let (task, idempotency_key) = (self.run.task_id().clone(), self.idempotency_key());
        PERFORMING.scope(Performing { task, idempotency_key, inner: Mutex::default() }, work).await
    }

    /// Saves the result, and gives it back as a replay would.
    pub async fn record<T: Serialize + DeserializeOwned>(&self, result: T) -> Result<T, RunError> {
        if self.key.is_none() {
            return Ok(result);
        }
        self.record_with(result, |_| Ok(Vec::new()), |_| ()).await
    }

    /// Like [`record`](Self::record), and in the same write gives up an [adopted](Run::adopt) child.
    pub async fn record_end_of<T: Serialize + DeserializeOwned>(
        &self,
        child: &crate::Child,
        result: T,
    ) -> Result<T, RunError> {
        self.record_with(result, |_| Ok(Vec::new()), |head| head.children.retain(|other| !other.is(child)))
            .await
    }

    /// A later part of the same work, recorded apart.
    pub fn then(self, part: &str) -> Self {
        self.run.open_step(self.key.as_ref().map(|key| format!("{key}/{part}")))
    }

    /// Says that from here on the step only watches something, so that a drain need not wait for it.
    pub fn attached(&self) {
        self.set(Doing::Attached);
    }

    /// Returns at that moment. A durable task may park meanwhile, and then comes here by a replay.
    pub async fn wait_until(&self, moment: Timestamp) {
        let remaining = moment.remaining();
        self.set(match remaining < SHORT_WAIT {
            true => Doing::Attached,
            false => Doing::Waiting(Wait { awaited: Awaited::Time, until: moment }),
        });
        tokio::time::sleep(remaining).await;
        self.set(Doing::Attached);
    }

    /// Gives the head that shows what is awaited, or `None` when the time is up.
    pub(super) async fn wait_for(&self, wait: Wait) -> Result<Option<Head>, RunError> {
        let leased = &self.run.0.leased;
        let mut watch = leased.watch();
        // Read first, so that what came in time counts even if the task wakes late.
        watch.current().await?;
        self.set(Doing::Waiting(wait.clone()));
        let met = watch.until(|head| wait.is_met(head) || head.state.is_terminal());
        let outcome = tokio::select! {
            biased;
            met = tokio::time::timeout(wait.until.remaining(), met) => met.ok().transpose(),
            () = leased.tasks.draining.cancelled(), if !self.run.0.is_durable => Err(RunError::Stopping),
        };
        self.set(Doing::Effect);
        match outcome? {
            Some(head) if head.state.is_terminal() => Err(RunError::Ended),
            head => Ok(head),
        }
    }

    pub(super) async fn record_with<T: Serialize + DeserializeOwned>(
        &self,
        result: T,
        records: impl Fn(&Head) -> Result<Vec<Record>, RunError>,
        change: impl Fn(&mut Head),
    ) -> Result<T, RunError> {
        self.set(Doing::Effect);
        let value = to_raw_value(&result).map_err(RunError::Unrecordable)?;
        let result = serde_json::from_str(value.get()).map_err(RunError::Unrecordable)?;
        let write = |head: &Head| {
            let own = self.key.clone().map(|key| Entry::of_step(key, Record::Result(value.clone())));
            let mut write =
                head.appending(own.into_iter().chain(records(head)?.into_iter().map(Entry::from)))?;
            change(&mut write.head);
            Ok::<Write, RunError>(write)
        };
        self.run.write(write).await?;
        Ok(result)
    }

    /// Writes something that callers see, unless an earlier run did. True if it was written now.
    pub(super) async fn output(&self, record: impl Fn(&Head) -> Record) -> Result<bool, RunError> {
        if !self.begin_output() {
            return Ok(false);
        }
        let write = |head: &Head| {
            let record = record(head).within_depth_limit()?;
            Ok(head.appending([Entry { step: self.key.clone(), ..record.into() }])?)
        };
        self.run.write(write).await.map(|_| true)
    }

    /// The same for a chunk of an artifact.
    pub(super) async fn output_chunk(&self, chunk: Record) -> Result<bool, RunError> {
        if !self.begin_output() {
            return Ok(false);
        }
        let entry = Entry { step: self.key.clone(), ..chunk.within_depth_limit()?.into() };
        self.run.write_chunk(entry).await.map(|()| true)
    }

    /// False if an earlier run wrote it.
    fn begin_output(&self) -> bool {
        self.attached();
        !self.run.is_dry() && self.key.as_ref().is_none_or(|key| !self.run.0.journal.borrow().has_output(key))
    }

    /// Waits until the replay has come to `key` or has ended. If it stands still, gives the step that it is at.
    async fn await_turn(&self, key: &str) -> Option<String> {
        let mut journal = self.run.0.journal.subscribe();
        while journal.borrow_and_update().ahead_of(key).is_some() {
            if tokio::time::timeout(REPLAY_STALL, journal.changed()).await.is_err() {
                return journal.borrow().ahead_of(key).map(str::to_owned);
            }
        }
        None
    }

    pub(super) fn set(&self, doing: Doing) {
        if self.key.is_some() {
            self.run.0.activity.send_modify(|activity| activity.set(self.number, doing));
        }
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if self.key.is_some() {
            self.run.0.activity.send_modify(|activity| activity.close(self.number));
        }
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step").field("key", &self.key).finish_non_exhaustive()
    }
}

/// A step's [key](Step::key) for people. A digest of an input is cut short, so that the input cannot be guessed from it.
pub fn step_label(key: &str) -> String {
    let shorten = |word: &str| {
        let digest_from = word.len().saturating_sub(DIGEST_CHARS);
        let is_digest =
            word.len() >= DIGEST_CHARS && word.bytes().skip(digest_from).all(|c| c.is_ascii_hexdigit());
        word[..if is_digest { digest_from + SHOWN_DIGEST_CHARS } else { word.len() }].to_owned()
    };
    key.split(' ').map(shorten).collect::<Vec<_>>().join(" ")
}

fn mismatch(problem: String) -> Abort {
    Abort::Held(format!("the task's journal does not fit the agent's code: {problem}"))
}
