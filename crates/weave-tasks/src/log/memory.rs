use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use weave_a2a::{TaskId, Timestamp, async_trait};

use super::{Claim, Head, Listing, Only, Query, StoreError, TaskLog, Write, Written, packed::Entries};

/// What keeping an entry costs beyond its length. For a short one that is nearly half of the whole.
const ENTRY_OVERHEAD: u64 = 96;

/// A store that lives and dies with the process.
///
/// It makes room by forgetting ended tasks, oldest first, from the owner that holds the most. Their
/// undelivered push notifications go with them. It never forgets a task that has not ended, and refuses an
/// owner whose open tasks would fill over a quarter of it.
pub struct MemoryStore {
    max_finished: usize,
    max_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    tasks: HashMap<TaskId, Stored>,
    claims: HashMap<(Arc<str>, String), Claim>,
    /// The claims of erased tasks, oldest first.
    erased: VecDeque<(Timestamp, (Arc<str>, String))>,
    shares: HashMap<Arc<str>, Share>,
    finished: usize,
    timers: BTreeSet<(Timestamp, TaskId)>,
    awaiting_approval: BTreeSet<TaskId>,
    held: BTreeSet<TaskId>,
    runners: HashMap<String, Runner>,
    bytes: u64,
}

#[derive(Default)]
struct Runner {
    alive_until: Timestamp,
    tasks: HashSet<TaskId>,
}

/// What one owner holds.
#[derive(Default)]
struct Share {
    open_bytes: u64,
    finished_bytes: u64,
    finished: VecDeque<TaskId>,
}

struct Stored {
    head: Head,
    entries: Entries,
    keys: Vec<String>,
}

impl MemoryStore {
    /// A store that keeps at most `max_finished` ended tasks, and spends about `max_bytes` on entries in all.
    pub fn new(max_finished: usize, max_bytes: u64) -> Self {
        Self { max_finished, max_bytes, contents: Mutex::default() }
    }
}

/// 10,000 ended tasks and 256 MiB.
impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(10_000, 256 << 20)
    }
}

#[async_trait]
impl TaskLog for MemoryStore {
    async fn write(
        &self,
        Write { replaces, head, entries, claim, .. }: Write,
    ) -> Result<Written, StoreError> {
        let contents = &mut *self.contents.lock();
        let before = contents.tasks.get(&head.id).map(|stored| &stored.head);
        let claim = claim.map(|claim| ((head.owner.clone(), claim.key.clone()), claim));
        if before.map_or(0, Head::version) != replaces
            || before.is_some_and(|before| before.owner != head.owner)
            || claim.as_ref().is_some_and(|(name, _)| contents.claims.contains_key(name))
        {
            return Ok(Written::Conflict);
        }

        let before = before.cloned();
        let (bytes_before, had_ended) =
            before.as_ref().map_or((0, false), |before| (footprint(before), before.state.is_terminal()));
        let growth = footprint(&head) - bytes_before;
        let ends = head.state.is_terminal() && !had_ended;
        let open_bytes = contents.shares.get(&head.owner).map_or(0, |share| share.open_bytes);
        if !head.state.is_terminal() && open_bytes + growth > self.max_bytes / 4 {
            return Err(StoreError::Full);
        }
        while contents.bytes + growth > self.max_bytes {
            if !contents.forget_one(&head, |share| share.finished_bytes) {
                // A task must be able to end, since that is what makes room.
                if ends {
                    break;
                }
                return Err(StoreError::Full);
            }
        }
        if ends && contents.finished >= self.max_finished {
            contents.forget_one(&head, |share| share.finished.len() as u64);
        }

        contents.bytes += growth;
        let share = contents.shares.entry(head.owner.clone()).or_default();
        if ends {
            share.open_bytes -= bytes_before;
            share.finished_bytes += footprint(&head);
            share.finished.push_back(head.id.clone());
            contents.finished += 1;
        } else if had_ended && !head.state.is_terminal() {
            share.finished.retain(|task| *task != head.id);
            share.finished_bytes -= bytes_before;
            share.open_bytes += footprint(&head);
            contents.finished -= 1;
        } else if had_ended {
            share.finished_bytes += growth;
        } else {
            share.open_bytes += growth;
        }
        if let Some(before) = before {
            contents.unindex(&before);
        }
        contents.index(&head);
        let stored = contents.tasks.entry(head.id.clone());
        let stored = stored.or_insert_with(|| Stored {
            head: head.clone(),
            entries: Entries::Loose(Vec::new()),
            keys: Vec::new(),
        });
        stored.head = head;
        stored.entries.extend(entries);
        if ends {
            stored.entries.pack();
        }
        if let Some((name, claim)) = claim {
            stored.keys.push(claim.key.clone());
            contents.claims.insert(name, claim);
        }
        Ok(Written::Saved)
    }

    async fn head(&self, owner: &str, task: &TaskId) -> Result<Option<Head>, StoreError> {
        Ok(self.contents.lock().owned(owner, task).map(|stored| stored.head.clone()))
    }

    async fn read(
        &self,
        owner: &str,
        task: &TaskId,
        skip: u64,
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        Ok(self.contents.lock().owned(owner, task).map(|stored| stored.entries.read(skip as usize, limit)))
    }

    async fn claim(&self, owner: &str, key: &str) -> Result<Option<Claim>, StoreError> {
        Ok(self.contents.lock().claims.get(&(owner.into(), key.to_owned())).cloned())
    }

    async fn list(&self, owner: &str, query: &Query) -> Result<Listing, StoreError> {
        let contents = self.contents.lock();
        let mut heads: Vec<_> = (contents.tasks.values().map(|stored| &stored.head))
            .filter(|head| head.owner() == owner)
            .filter(|head| query.context.as_ref().is_none_or(|context| *context == head.context))
            .filter(|head| query.state.is_none_or(|state| state == head.state))
            .filter(|head| query.since.is_none_or(|since| since <= head.status_time))
            .collect();
        let total = heads.len() as u64;
        heads.retain(|head| query.below.as_ref().is_none_or(|(time, id)| head.list_position() < (*time, id)));
        heads.sort_unstable_by_key(|head| Reverse(head.list_position()));
        Ok(Listing::new(heads.into_iter().take(query.limit).cloned().collect(), total))
    }

    async fn renew(&self, runner: &str, lease: Duration) -> Result<(), StoreError> {
        let (runners, now) = (&mut self.contents.lock().runners, Timestamp::now());
        runners.entry(runner.to_owned()).or_default().alive_until = now.after(lease);
        runners.retain(|_, runner| runner.alive_until > now || !runner.tasks.is_empty());
        Ok(())
    }

    async fn due(&self, limit: usize) -> Result<Vec<Head>, StoreError> {
        let (contents, now) = (self.contents.lock(), Timestamp::now());
        let lapsed = contents
            .runners
            .values()
            .filter(|runner| runner.alive_until <= now)
            .flat_map(|runner| &runner.tasks);
        let woken = contents.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, task)| task);
        Ok(contents.heads(lapsed.chain(woken).take(limit)))
    }

    async fn awaiting_approval(&self, from: &TaskId, limit: usize) -> Result<Vec<Head>, StoreError> {
        let contents = self.contents.lock();
        Ok(contents.heads(contents.awaiting_approval.range(from..).take(limit)))
    }

    async fn prune(&self, before: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let contents = &mut *self.contents.lock();
        let is_old = |task: &TaskId| contents.tasks[task].head.ended_at().is_some_and(|ended| ended < before);
        let old =
            contents.shares.values().flat_map(|share| share.finished.iter().filter(|task| is_old(task)));
        let old: Vec<_> = old.take(limit).cloned().collect();
        old.iter().for_each(|task| contents.forget(task));
        while let Some((_, name)) = contents.erased.pop_front_if(|(at, _)| *at < before) {
            contents.claims.remove(&name);
        }
        Ok(old.len())
    }

    async fn scan_tasks(
        &self,
        only: Only,
        from: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<Head>, StoreError> {
        let contents = self.contents.lock();
        let is_reached = |task: &&TaskId| from.is_none_or(|from| *task <= from);
        if only == Only::Held {
            return Ok(contents.heads(contents.held.iter().rev().filter(is_reached).take(limit)));
        }
        let wanted = contents.tasks.iter().filter(|(_, stored)| only.includes(&stored.head));
        let mut tasks = Vec::from_iter(wanted.map(|(task, _)| task).filter(is_reached));
        tasks.sort_unstable();
        Ok(contents.heads(tasks.into_iter().rev().take(limit)))
    }

    async fn erase(&self, head: &Head) -> Result<Written, StoreError> {
        let contents = &mut *self.contents.lock();
        let is_same =
            |stored: &&Stored| stored.head.version == head.version && stored.head.state.is_terminal();
        let Some(stored) = contents.owned(&head.owner, &head.id).filter(is_same) else {
            return Ok(Written::Conflict);
        };
        let names = Vec::from_iter(stored.keys.iter().map(|key| (head.owner.clone(), key.clone())));
        contents.forget(&head.id);
        for name in names {
            contents.claims.insert(name.clone(), Claim::erased());
            contents.erased.push_back((Timestamp::now(), name));
        }
        Ok(Written::Saved)
    }

    async fn task_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        Ok(self.contents.lock().shares.get(owner).map_or(0, |share| share.open_bytes + share.finished_bytes))
    }

    fn is_persistent(&self) -> bool {
        false
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}

fn footprint(head: &Head) -> u64 {
    head.bytes + head.length * ENTRY_OVERHEAD
}

impl Contents {
    fn owned(&self, owner: &str, task: &TaskId) -> Option<&Stored> {
        self.tasks.get(task).filter(|stored| stored.head.owner() == owner)
    }

    fn heads<'a>(&self, tasks: impl Iterator<Item = &'a TaskId>) -> Vec<Head> {
        tasks.filter_map(|task| Some(self.tasks.get(task)?.head.clone())).collect()
    }

    fn index(&mut self, head: &Head) {
        self.timers.extend(head.wake_at().map(|at| (at, head.id.clone())));
        self.awaiting_approval.extend(head.awaits_approval().then(|| head.id.clone()));
        self.held.extend(head.is_held().then(|| head.id.clone()));
        if let Some(runner) = head.runner() {
            self.runners.entry(runner.to_owned()).or_default().tasks.insert(head.id.clone());
        }
    }

    fn unindex(&mut self, head: &Head) {
        if let Some(at) = head.wake_at() {
            self.timers.remove(&(at, head.id.clone()));
        }
        self.awaiting_approval.remove(&head.id);
        self.held.remove(&head.id);
        if let Some(runner) = head.runner().and_then(|runner| self.runners.get_mut(runner)) {
            runner.tasks.remove(&head.id);
        }
    }

    fn forget_one(&mut self, being_written: &Head, weight: fn(&Share) -> u64) -> bool {
        let oldest = self.shares.values().filter_map(|share| Some((weight(share), share.finished.front()?)));
        let heaviest =
            oldest.filter(|(_, task)| **task != being_written.id).max().map(|(_, task)| task.clone());
        heaviest.inspect(|task| self.forget(task)).is_some()
    }

    /// The task must have ended.
    fn forget(&mut self, task: &TaskId) {
        let Some(Stored { head, keys, .. }) = self.tasks.remove(task) else { return };
        self.unindex(&head);
        if let Some(share) = self.shares.get_mut(&head.owner) {
            share.finished.iter().position(|id| id == task).and_then(|index| share.finished.remove(index));
            share.finished_bytes -= footprint(&head);
            if share.finished.is_empty() && share.open_bytes == 0 {
                self.shares.remove(&head.owner);
            }
        }
        self.finished -= 1;
        self.bytes -= footprint(&head);
        for key in keys {
            self.claims.remove(&(head.owner.clone(), key));
        }
    }
}
