//! Each agent's recent records, and reading them.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{LogLevel, LogRecord, LogSettings};

/// A page ends with the record that passes this many bytes.
const PAGE_BYTES: usize = 256 << 10;
/// How many processes a query remembers its place in.
const MAX_PLACES: usize = 64;
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// One agent's recent records, the oldest of which make way for new ones. Cheap to clone.
///
/// It keeps nothing for a reader, whose place is in its [query](LogQuery).
#[derive(Clone)]
pub struct LogHistory(Arc<Ring>);

/// Which records to read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogQuery {
    /// Start this many matching records before the end. Default: [`Self::DEFAULT_TAIL`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail: Option<usize>,
    /// Only records at this level or above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<LogLevel>,
    /// Only this task's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Only this trace's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// How long to [wait](LogHistory::read_waiting) for a record if there is none. More than 20 counts as 20.
    pub wait_seconds: u32,
    /// Where to go on in each log that has answered. A log that is not here starts at the tail.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    cursors: BTreeMap<String, u64>,
}

/// Some records, oldest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogPage {
    /// Those that match.
    pub records: Vec<LogRecord>,
    /// How many records, matching or not, had made way for new ones since the page before.
    pub missed: u64,
    /// Whether more can be had at once.
    pub more: bool,
    /// Differs between replicas, and after a restart.
    pub log_id: String,
    cursor: u64,
}

/// A query asked for more than [`LogSettings::max_tail_lines`].
#[derive(Debug, thiserror::Error)]
#[error("must be at most {most}")]
#[non_exhaustive]
pub struct TailTooLong {
    /// The limit.
    pub most: usize,
}

impl LogQuery {
    /// The tail of a query that names none, unless the log's limit is lower.
    pub const DEFAULT_TAIL: usize = 200;

    /// Moves on to what comes after `page`.
    pub fn advance(&mut self, page: &LogPage) {
        if self.cursors.len() >= MAX_PLACES && !self.cursors.contains_key(&page.log_id) {
            // IDs begin with the time, so this is the process that started first.
            self.cursors.pop_first();
        }
        self.cursors.insert(page.log_id.clone(), page.cursor);
    }

    fn matches(&self, labels: &Labels) -> bool {
        let fits = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        self.level.is_none_or(|least| labels.level >= least)
            && fits(&self.task_id, &labels.task_id)
            && fits(&self.trace_id, &labels.trace_id)
    }
}

impl LogHistory {
    /// The next page of what is there now.
    pub fn read(&self, query: &LogQuery) -> Result<LogPage, TailTooLong> {
        let Ring { id, most_tail, kept, .. } = &*self.0;
        let tail = query.tail.unwrap_or(LogQuery::DEFAULT_TAIL.min(*most_tail));
        if tail > *most_tail {
            return Err(TailTooLong { most: *most_tail });
        }
        let kept = kept.lock();
        let (start, missed) = match query.cursors.get(id) {
            Some(&cursor) => (kept.index_of(cursor), kept.first.saturating_sub(cursor)),
            None => (kept.start_of_tail(query, tail), 0),
        };
        let (mut lines, mut bytes, mut end) = (Vec::new(), 0, kept.entries.len());
        for (index, entry) in kept.matching(query, start) {
            if bytes >= PAGE_BYTES {
                end = index;
                break;
            }
            bytes += entry.line.len();
            lines.push(entry.line.clone());
        }
        let (more, cursor) = (end < kept.entries.len(), kept.first + end as u64);
        drop(kept);
        // Each line was made from a record, so it parses.
        let records = lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok(LogPage { records, missed, more, log_id: id.clone(), cursor })
    }

    /// The next page, once it has something to tell, the query's wait is over or `stop` has come.
    pub async fn read_waiting(
        &self,
        mut query: LogQuery,
        stop: impl Future<Output = ()>,
    ) -> Result<LogPage, TailTooLong> {
        let wait = Duration::from_secs(query.wait_seconds.into()).min(LONGEST_WAIT);
        let mut until = std::pin::pin!(tokio::time::timeout(wait, stop));
        loop {
            // Before the read, so that a record just after it wakes us.
            let grown = self.0.grown.notified();
            let page = self.read(&query)?;
            if !page.records.is_empty() || page.missed > 0 || wait.is_zero() {
                return Ok(page);
            }
            query.advance(&page);
            tokio::select! {
                biased;
                _ = &mut until => return self.read(&query),
                () = grown => {}
            }
        }
    }

    fn new(capacity: usize, most_tail: usize) -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let id = format!("{started:012x}{:016x}", RandomState::new().hash_one(std::process::id()));
        Self(Arc::new(Ring { id, capacity, most_tail, kept: Mutex::default(), grown: Notify::new() }))
    }

    pub(super) fn push(&self, labels: Labels, line: &str) {
        let entry = Entry { labels, line: line.into() };
        let mut kept = self.0.kept.lock();
        kept.bytes += entry.size();
        kept.entries.push_back(entry);
        // The newest stays even if it is too big alone, or a follower could never see it.
        while kept.bytes > self.0.capacity && kept.entries.len() > 1 {
            kept.bytes -= kept.entries.pop_front().map_or(0, |oldest| oldest.size());
            kept.first += 1;
        }
        drop(kept);
        self.0.grown.notify_waiters();
    }
}

impl fmt::Debug for LogHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogHistory").field("id", &self.0.id).finish_non_exhaustive()
    }
}

/// A history for each agent of the process, so that none reads or crowds out another's records.
pub(super) struct Histories {
    /// There before any agent is, for what the process logs as it starts.
    first: LogHistory,
    agents: RwLock<BTreeMap<String, LogHistory>>,
}

impl Histories {
    pub(super) fn new(settings: &LogSettings) -> Self {
        Self {
            first: LogHistory::new(settings.buffer_bytes, settings.max_tail_lines),
            agents: RwLock::default(),
        }
    }

    pub(super) fn of(&self, agent: &str) -> LogHistory {
        let mut agents = self.agents.write();
        let is_first = agents.is_empty();
        let Ring { capacity, most_tail, .. } = *self.first.0;
        let new = || if is_first { self.first.clone() } else { LogHistory::new(capacity, most_tail) };
        agents.entry(agent.to_owned()).or_insert_with(new).clone()
    }

    /// The history that a record of `agent` belongs in.
    pub(super) fn keeping(&self, agent: Option<&str>) -> Option<LogHistory> {
        let agents = self.agents.read();
        match agent {
            Some(agent) => agents.get(agent).cloned(),
            None => (agents.len() <= 1).then(|| self.first.clone()),
        }
    }
}

/// What a query can ask of a record, apart from its line, which may have had no room for it.
pub(super) struct Labels {
    level: LogLevel,
    task_id: Option<String>,
    trace_id: Option<String>,
}

impl Labels {
    pub(super) fn of(record: &LogRecord) -> Self {
        Self { level: record.level, task_id: record.task_id.clone(), trace_id: record.trace_id.clone() }
    }
}

struct Ring {
    id: String,
    capacity: usize,
    most_tail: usize,
    kept: Mutex<Kept>,
    grown: Notify,
}

#[derive(Default)]
struct Kept {
    entries: VecDeque<Entry>,
    /// The number of the first entry, counting all that ever were.
    first: u64,
    bytes: usize,
}

struct Entry {
    labels: Labels,
    line: Arc<str>,
}

impl Kept {
    fn index_of(&self, cursor: u64) -> usize {
        usize::try_from(cursor.saturating_sub(self.first)).unwrap_or(usize::MAX).min(self.entries.len())
    }

    fn start_of_tail(&self, query: &LogQuery, tail: usize) -> usize {
        let earliest = self.matching(query, 0).rev().take(tail).last();
        earliest.map_or(self.entries.len(), |(index, _)| index)
    }

    fn matching(&self, query: &LogQuery, start: usize) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        (start..self.entries.len())
            .zip(self.entries.range(start..))
            .filter(move |(_, entry)| query.matches(&entry.labels))
    }
}

impl Entry {
    fn size(&self) -> usize {
        let Labels { task_id, trace_id, .. } = &self.labels;
        size_of::<Self>() + self.line.len() + task_id.iter().chain(trace_id).map(String::len).sum::<usize>()
    }
}
