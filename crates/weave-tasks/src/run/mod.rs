mod activity;
mod approval;
mod children;
mod chunks;
mod conditions;
mod inbox;
mod journal;
mod mirror;
mod output;
mod renewal;
mod retry;
mod state;
mod step;

use std::{
    collections::HashSet,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use tokio::sync::{Mutex, watch};
use weave_a2a::{ContextId, Message, TaskId, Timestamp};

use self::{activity::Activity, chunks::ChunkQueue, inbox::Inbox};
pub(crate) use self::{
    activity::{Abort, Wait},
    journal::Journal,
};
pub use self::{
    approval::ApprovalStatus,
    conditions::Clearance,
    state::StateWatch,
    step::{Step, step_label},
};
use crate::{
    ResumeDecision, RunError,
    leased::LeasedTask,
    log::{
        Head, NeededApproval, Write, age_of,
        entry::{Entry, Record},
    },
};

pub(crate) const RESUME_PAUSE: Duration = Duration::from_secs(2);
/// Each check is audited, so the pauses grow.
const REFUSED_PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

/// An executor's handle on its task. Each method returns once what it wrote is saved, except that chunks
/// which come fast are saved together a moment later.
///
/// For a durable task each method is journaled: when the executor runs again, it gets the recorded
/// results, and nothing is written twice.
#[derive(Clone)]
pub struct Run(Arc<Shared>);

/// Asks the executor whether the task may go on after a wait, or what a withheld message needs now.
pub(crate) type OnWake =
    Box<dyn Fn(Option<Message>) -> BoxFuture<'static, ResumeDecision<Vec<NeededApproval>>> + Send + Sync>;

struct Shared {
    leased: Arc<LeasedTask>,
    context: ContextId,
    message: Message,
    is_durable: bool,
    on_wake: OnWake,
    /// Set once the executor's future is dropped, so that a task which it spawned can write no more.
    is_over: AtomicBool,
    /// Set for a run that only shows whether the code fits the journal. It does no step's work, and writes nothing.
    is_dry: AtomicBool,
    left_in: OnceLock<weave_a2a::TaskState>,
    /// These two are made on first use, since most tasks need neither.
    journal: LazyLock<watch::Sender<Journal>>,
    activity: LazyLock<watch::Sender<Activity>>,
    /// Artifacts that have had their first chunk and not their last.
    open_artifacts: Mutex<HashSet<String>>,
    chunks: OnceLock<watch::Sender<ChunkQueue>>,
    inbox: Mutex<Inbox>,
}

impl Run {
    pub(crate) fn new(
        leased: Arc<LeasedTask>,
        head: &Head,
        message: Message,
        mut journal: Journal,
        on_wake: OnWake,
    ) -> Self {
        let run = Self(Arc::new(Shared {
            context: head.context.clone(),
            message,
            on_wake,
            is_durable: head.is_durable,
            is_over: AtomicBool::new(false),
            is_dry: AtomicBool::new(false),
            left_in: OnceLock::new(),
            chunks: OnceLock::new(),
            inbox: Mutex::new(Inbox::new(
                leased.tasks.cursor(head.clone(), head.length),
                std::mem::take(&mut journal.messages),
            )),
            open_artifacts: Mutex::new(std::mem::take(&mut journal.open_artifacts)),
            journal: LazyLock::default(),
            activity: LazyLock::default(),
            leased,
        }));
        if head.is_durable {
            run.0.journal.send_replace(journal);
        }
        run
    }

    pub(crate) fn leased(&self) -> &Arc<LeasedTask> {
        &self.0.leased
    }

    /// The task.
    pub fn task_id(&self) -> &TaskId {
        &self.0.leased.id
    }

    /// Whose it is.
    pub fn owner(&self) -> &str {
        &self.0.leased.owner
    }

    /// Fails if the task may grow no more, since its owner stores too much. An outcome is not held to that.
    pub async fn check_growth(&self) -> Result<(), RunError> {
        self.0.leased.check_growth().await
    }

    /// Fails if the task has ended or passed to another run, as the store has it now.
    pub async fn check_lease(&self) -> Result<(), RunError> {
        let head = self.0.leased.watch().current().await?;
        if head.state.is_terminal() { Err(RunError::Ended) } else { Ok(()) }
    }

    /// Its conversation. Callers choose these, so two owners may use the same.
    pub fn context_id(&self) -> &ContextId {
        &self.0.context
    }

    /// The message that started the task.
    pub fn message(&self) -> &Message {
        &self.0.message
    }

    /// Whether the task is journaled.
    pub fn is_durable(&self) -> bool {
        self.0.is_durable
    }

    /// Waits that long from the first time that the task got here. A durable task parks meanwhile.
    pub async fn sleep(&self, duration: Duration) -> Result<(), RunError> {
        let start = self.step("sleep");
        let until = match start.recorded().await {
            Some(until) => until,
            None => start.record(Timestamp::now().after(duration)).await?,
        };
        let end = start.then("end");
        if end.recorded::<()>().await.is_none() {
            end.wait_until(until).await;
            self.wake().await;
            end.record(()).await?;
        }
        Ok(())
    }

    /// Whether the task takes the new side of a change in the code: true unless an earlier run came past this point
    /// without asking. A task gets one answer for a name, for good.
    pub fn patched(&self, name: &str) -> bool {
        let mut is_patched = true;
        if self.0.is_durable {
            self.0.journal.send_modify(|journal| is_patched = journal.is_patched(name));
        }
        is_patched
    }

    /// How long its re-checks may be refused before it ends.
    pub fn refusal_grace(&self) -> Duration {
        self.0.leased.tasks.limits.refusal_grace
    }

    /// Gives the run up from within, past any error handling of the executor's. It never returns.
    pub(crate) async fn abort<T>(&self, why: Abort) -> T {
        self.0.activity.send_modify(|activity| activity.abort(why));
        std::future::pending().await
    }

    /// The state that the task is left in, once the engine is about to drop the executor's future. One that is
    /// not terminal means that the task parks. `None` if the run is merely given up, as for another replica.
    pub fn left_in(&self) -> Option<weave_a2a::TaskState> {
        self.0.left_in.get().copied()
    }

    pub(crate) fn leave_in(&self, state: weave_a2a::TaskState) {
        self.0.left_in.get_or_init(|| state);
    }

    /// From now on it can write no more.
    pub(crate) fn retire(&self) {
        self.0.is_over.store(true, Ordering::Relaxed);
        self.0.leased.note_saved(false);
    }

    /// Call it before the executor runs.
    pub(crate) fn make_dry(&self) {
        self.0.is_dry.store(true, Ordering::Relaxed);
        self.retire();
    }

    fn is_dry(&self) -> bool {
        self.0.is_dry.load(Ordering::Relaxed)
    }

    /// Runs `work` to its end even if the executor is dropped. A drain waits for it.
    pub fn shielded<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: F,
    ) -> tokio::task::JoinHandle<F::Output> {
        self.0.leased.tasks.work.spawn(work)
    }

    /// Asks whether the task [may go on](crate::Executor::may_go_on) after a wait. It returns only once it may.
    /// A refusal that lasts ends the task, whatever the executor does with errors.
    pub async fn wake(&self) {
        self.until_admitted(None).await;
    }

    async fn until_admitted(&self, withheld: Option<&Message>) -> Vec<NeededApproval> {
        let mut refused_since = None;
        loop {
            match (self.0.on_wake)(withheld.cloned()).await {
                ResumeDecision::Admitted(needed) => return needed,
                ResumeDecision::Refused(outcome) if self.0.is_durable => {
                    self.abort(Abort::Refused(outcome)).await
                }
                ResumeDecision::Refused(outcome) => {
                    match pause_when_refused(
                        *refused_since.get_or_insert_with(Timestamp::now),
                        self.refusal_grace(),
                    ) {
                        Some(pause) => tokio::time::sleep(pause).await,
                        None => self.abort(Abort::Ended(outcome)).await,
                    }
                }
                ResumeDecision::Held(_) | ResumeDecision::Later => tokio::time::sleep(RESUME_PAUSE).await,
            }
        }
    }

    async fn write(&self, change: impl Fn(&Head) -> Result<Write, RunError>) -> Result<Head, RunError> {
        self.chunks_saved().await;
        self.write_now(change).await
    }

    async fn write_now(&self, change: impl Fn(&Head) -> Result<Write, RunError>) -> Result<Head, RunError> {
        let leased = &self.0.leased;
        // A patch is saved with the first thing that depends on it.
        let patches = match self.0.is_durable {
            true => self.0.journal.borrow().unsaved_patches.clone(),
            false => Vec::new(),
        };
        let head = leased
            .grow(|head| {
                if head.state.is_terminal() || self.0.is_over.load(Ordering::Relaxed) {
                    return Err(RunError::Ended);
                }
                let mut write = change(head)?;
                for patch in &patches {
                    write.append(&mut Entry::of_step(patch.clone(), Record::Patched))?;
                }
                write.head.lapses = 0;
                leased.tasks.limits.check_size(&write.head)?;
                Ok(Some(write))
            })
            .await?;
        if !patches.is_empty() {
            self.0
                .journal
                .send_modify(|journal| journal.unsaved_patches.retain(|name| !patches.contains(name)));
        }
        Ok(head)
    }
}

/// The pause before a refused task is checked again, or `None` if the refusal has lasted.
pub(crate) fn pause_when_refused(since: Timestamp, grace: Duration) -> Option<Duration> {
    let (age, (shortest, longest)) = (age_of(since), REFUSED_PAUSES);
    (age < grace).then(|| (age / 4).clamp(shortest, longest).min(grace - age))
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("task", self.task_id()).finish_non_exhaustive()
    }
}
