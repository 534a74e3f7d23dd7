//! Notices that sources have changed.
//!
//! It polls, which works alike on every system and on mounts that send no events, and needs no inotify watches.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    hash::{DefaultHasher, Hasher},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio::{task::spawn_blocking, time::sleep};

use super::sources::Sources;

/// Between two scans. A change counts once the files have been still for this long.
const INTERVAL: Duration = Duration::from_millis(300);
/// A large tree is scanned less often, so that it takes about a twentieth of a core.
const REST_PER_SCAN: u32 = 20;
/// Files that never come to rest are given up on after this many scans.
const MAX_SETTLING_SCANS: usize = 10;
const MAX_HASHED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Changes {
    sources: Arc<Sources>,
    known: Snapshot,
}

/// What counts as a change to a file that stays.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    Content,
    /// Also `touch`, or saving it as it was.
    Write,
}

type Snapshot = Arc<BTreeMap<PathBuf, Version>>;

#[derive(Clone, Copy, PartialEq)]
struct Version {
    modified: SystemTime,
    length: u64,
    hash: u64,
}

impl Changes {
    pub(super) async fn since_now(sources: Sources) -> Self {
        let mut changes = Self { sources: Arc::new(sources), known: Snapshot::default() };
        changes.known = changes.scan().await;
        changes
    }

    pub(super) fn count(&self) -> usize {
        self.known.len()
    }

    /// Names a file that was changed, added or removed. A change is not lost if this is cancelled.
    pub(super) async fn next(&mut self, trigger: Trigger) -> PathBuf {
        // What was written before this call may have been the command's own work.
        let mut current = Trigger::Content;
        loop {
            let (started, mut found) = (Instant::now(), self.scan().await);
            let rest = INTERVAL.max(started.elapsed().min(INTERVAL) * REST_PER_SCAN);
            if self.difference(&found, current).is_some() {
                found = self.settled(found).await;
            }
            if let Some(file) = self.difference(&found, current) {
                return file;
            }
            (self.known, current) = (found, trigger);
            sleep(rest).await;
        }
    }

    async fn settled(&self, mut found: Snapshot) -> Snapshot {
        for _ in 0..MAX_SETTLING_SCANS {
            sleep(INTERVAL).await;
            let later = self.scan().await;
            if later == found {
                break;
            }
            found = later;
        }
        found
    }

    fn difference(&self, found: &Snapshot, trigger: Trigger) -> Option<PathBuf> {
        let differs = |file: &&PathBuf| match (self.known.get(*file), found.get(*file)) {
            (Some(old), Some(new)) if trigger == Trigger::Content => {
                (old.length, old.hash) != (new.length, new.hash)
            }
            (old, new) => old != new,
        };
        found.keys().chain(self.known.keys()).find(differs).cloned()
    }

    async fn scan(&self) -> Snapshot {
        let (sources, known) = (self.sources.clone(), self.known.clone());
        let scanning = spawn_blocking(move || {
            let versions = sources.files().filter_map(|file| {
                let version = Version::of(&file, known.get(&file))?;
                Some((file, version))
            });
            Arc::new(versions.collect())
        });
        scanning.await.unwrap_or_else(|_| self.known.clone())
    }
}

impl Version {
    fn of(file: &Path, known: Option<&Self>) -> Option<Self> {
        let metadata = fs::metadata(file).ok()?;
        let (modified, length) = (metadata.modified().ok()?, metadata.len());
        if let Some(known) = known.filter(|known| (known.modified, known.length) == (modified, length)) {
            return Some(*known);
        }
        let (mut content, mut hasher) = (Vec::new(), DefaultHasher::new());
        File::open(file).ok()?.take(MAX_HASHED_BYTES).read_to_end(&mut content).ok()?;
        hasher.write(&content);
        Some(Self { modified, length, hash: hasher.finish() })
    }
}
