//! Ends every process that this one started, however deep and however detached.

use std::{
    collections::HashSet,
    io,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

use super::process_table::children_by_parent;

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// When to give up on those that outlive SIGKILL, as another user's do.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Descendants {
    /// Children that a shell handed over with `exec`, such as the reader of our output.
    inherited: HashSet<Pid>,
}

impl Descendants {
    /// From now on, on Linux, orphans below this process become its children, so none gets out of sight.
    pub(super) fn adopt() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        Ok(Self { inherited: children_by_parent()?.remove(&getpid()).into_iter().flatten().collect() })
    }

    /// Returns once none is left. Nothing else may wait for children meanwhile.
    pub(super) async fn end(&self) -> io::Result<()> {
        let (started, mut asked) = (Instant::now(), HashSet::new());
        loop {
            // A child stays listed until it is reaped below, so a fork during the scan cannot leave it empty.
            let (living, is_first) = (self.list()?, asked.is_empty());
            if living.is_empty() {
                return Ok(());
            }
            if started.elapsed() > PATIENCE {
                let pids: Vec<_> = living.iter().map(|(pid, _)| pid.as_raw_nonzero()).collect();
                return Err(io::Error::other(format!("these outlived SIGKILL: {pids:?}")));
            }
            // Each of these fails for a process that has just gone, which the next scan shows.
            for (pid, is_child) in living {
                if started.elapsed() > GRACE {
                    let _ = kill_process(pid, Signal::KILL);
                } else if (is_first || is_child) && asked.insert(pid) {
                    // Once, as a second one often means "abort". What a process starts to clear up is spared.
                    let _ = kill_process(pid, Signal::TERM);
                }
                if is_child {
                    let _ = waitpid(Some(pid), WaitOptions::NOHANG);
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Parents first, each with whether it is our own child.
    fn list(&self) -> io::Result<Vec<(Pid, bool)>> {
        let mut children = children_by_parent()?;
        let own =
            children.remove(&getpid()).into_iter().flatten().filter(|pid| !self.inherited.contains(pid));
        let mut found: Vec<_> = own.map(|pid| (pid, true)).collect();
        let mut next = 0;
        while let Some((parent, _)) = found.get(next) {
            found.extend(children.remove(parent).into_iter().flatten().map(|pid| (pid, false)));
            next += 1;
        }
        Ok(found)
    }
}
