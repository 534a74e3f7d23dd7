//! Where tasks are kept: the [`TaskLog`] trait and what passes through it.

mod approval;
mod child;
mod condition;
pub(crate) mod entry;
mod head;
pub(crate) mod index;
mod memory;
mod notice;
mod obstacle;
mod packed;
mod renewal;
mod retry;

use std::time::Duration;

pub(crate) use approval::{Announcement, Approval, ApprovalState};
use bytes::Bytes;
pub(crate) use child::Cancel;
pub use child::{Child, Waits, awaits_person};
pub(crate) use condition::work_of_message;
pub use condition::{DescribeRequest, NeededApproval, WaitingWork};
use futures::stream::BoxStream;
pub use head::Head;
pub(crate) use head::{Lease, Webhook};
pub use memory::MemoryStore;
pub use obstacle::{Obstacle, ObstacleKind};
pub use renewal::Renewal;
pub(crate) use retry::{Retry, age_of};
use weave_a2a::{ContextId, TaskId, TaskState, Timestamp, async_trait};

pub use crate::error::StoreError;

/// The most writes that a store commits together.
pub(crate) const GROUP_LENGTH: usize = 256;
/// A commit takes no further write once it is this large.
pub(crate) const GROUP_BYTES: usize = 4 << 20;

/// For each task, a [`Head`] and an append-only sequence of opaque entries.
///
/// A read that names an owner finds nothing of another's. The rest serve the engine itself, and must cost the
/// same however many other tasks there are.
#[async_trait]
pub trait TaskLog: Send + Sync + 'static {
    /// Applies the whole of `write` or none of it, and returns only once it is safe.
    async fn write(&self, write: Write) -> Result<Written, StoreError>;

    /// The task's head.
    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError>;

    /// Up to `limit` entries after the first `skip`, or `None` if there is no such task.
    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError>;

    /// What an idempotency key was first used for. A claim lasts as long as its task.
    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError>;

    /// The heads that fit `query`, by falling [`Head::list_position`].
    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError>;

    /// Counts `runner` as alive for `lease` from now, by the store's clock. A zero lease retires it.
    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError>;

    /// Up to `limit` heads whose [`Head::runner`] is not alive or whose [`Head::wake_at`] has come.
    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError>;

    /// Up to `limit` heads that [await approval](Head::awaits_approval), by rising ID from `from` on.
    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError>;

    /// Forgets up to `limit` tasks whose [`Head::ended_at`] is before `before`, and says how many. It also forgets
    /// the claims of tasks that were [erased](Self::erase) before then.
    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// Up to `limit` heads of any owner, by falling ID from `from` on, or from the highest.
    ///
    /// Without it operators cannot see tasks, and a held task is only tried again every few minutes.
    async fn scan_tasks(
        &self,
        _only: Only,
        _from: Option<&TaskId>,
        _limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        Err(StoreError::Unsupported)
    }

    /// Forgets a task that has ended, if `head` is its stored version. Each of its keys stays taken, and gives
    /// [`Claim::erased`].
    async fn erase(&self, _head: &Head) -> Result<Written, StoreError> {
        Err(StoreError::Unsupported)
    }

    /// Overwrites what deleted tasks and records have left in the store's files, as far as it can.
    async fn scrub(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// About how many bytes the owner's tasks take. A store that does not count them sets no quota.
    async fn task_bytes(&self, _owner: &str) -> Result<u64, StoreError> {
        Ok(0)
    }

    /// Whether what is written outlives this process, so that work can be left to the next.
    fn is_persistent(&self) -> bool;

    /// Announces the writes of other processes, but perhaps not the first of a task.
    /// A store that only one process uses has none.
    fn changes(&self) -> BoxStream<'static, Change> {
        Box::pin(futures::stream::empty())
    }
}

/// Which tasks to [scan](TaskLog::scan_tasks).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Only {
    /// Every task.
    All,
    /// Those with no [`Head::ended_at`].
    Open,
    /// Those that are [held](Head::is_held).
    Held,
}

impl Only {
    /// Whether a scan gives that task.
    pub fn includes(self, head: &Head) -> bool {
        match self {
            Self::All => true,
            Self::Open => head.ended_at().is_none(),
            Self::Held => head.is_held(),
        }
    }
}

/// News of a write by another process.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// This task was written.
    Task(TaskId),
    /// Announcements may have been lost, so any task may have changed.
    Missed,
}

/// A new head, with the entries that led to it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Write {
    /// The [`Head::version`] that this replaces; 0 for a new task.
    pub replaces: u64,
    /// The new head.
    pub head: Head,
    /// Entries to append.
    pub entries: Vec<Bytes>,
    /// An idempotency key to take, under the head's owner.
    pub claim: Option<Claim>,
    /// The state in the head that this replaces.
    pub(crate) before: Option<weave_a2a::TaskState>,
}

impl Write {
    /// A write of `head` in place of the version before it, with no claim.
    pub fn new(head: Head, entries: Vec<Bytes>) -> Self {
        Self { replaces: head.version.saturating_sub(1), head, entries, claim: None, before: None }
    }
}

/// Entries hold payloads, so only their count is shown.
impl std::fmt::Debug for Write {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Write")
            .field("replaces", &self.replaces)
            .field("head", &self.head)
            .field("entries", &self.entries.len())
            .finish_non_exhaustive()
    }
}

/// What became of a [`Write`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// It is saved.
    Saved,
    /// The stored version was not the one to replace, or the key was taken. Nothing changed.
    Conflict,
}

/// The first use of an idempotency key.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Claim {
    pub(crate) key: String,
    pub(crate) task: TaskId,
    /// Of the message's content, to tell a repeat from a misuse of the key.
    pub(crate) digest: [u8; 32],
    /// How many entries the task had once it took the message.
    pub(crate) length: u64,
}

impl Claim {
    /// What is left of the claim of an erased task. It holds neither the key nor a digest of the message.
    pub fn erased() -> Self {
        Self { key: String::new(), task: TaskId::default(), digest: [0; 32], length: 0 }
    }

    /// The key, unique within its owner.
    pub fn key(&self) -> &str {
        &self.key
    }
}

/// Which tasks to list.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Query {
    /// Only of this conversation.
    pub context: Option<ContextId>,
    /// Only in this state.
    pub state: Option<TaskState>,
    /// Only with a status that began at or after this moment.
    pub since: Option<Timestamp>,
    /// Only with a [`Head::list_position`] below this. It does not narrow the total.
    pub below: Option<(Timestamp, TaskId)>,
    /// At most this many.
    pub limit: usize,
}

/// The answer to a [`Query`].
#[derive(Debug, Clone)]
pub struct Listing {
    pub(crate) heads: Vec<Head>,
    pub(crate) total: u64,
}

impl Listing {
    /// One page of `total` tasks.
    pub fn new(heads: Vec<Head>, total: u64) -> Self {
        Self { heads, total }
    }

    /// The page.
    pub fn heads(&self) -> &[Head] {
        &self.heads
    }

    /// How many tasks fit the query, on any page.
    pub fn total(&self) -> u64 {
        self.total
    }
}
