use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use weave_watch::WriteWatch;

use super::{CLOCK_TICK, Program, Shared, Sources, sources::WRITER_PATIENCE};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SETTLING_TIME: Duration = Duration::from_millis(50);
/// File times are coarse, so an edit this soon after another may leave them as they are.
const RECENT: Duration = Duration::from_millis(2500);
/// For an edit that neither events nor times show.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);

/// Follows the files until the handle is dropped.
pub(super) fn start(shared: Arc<Shared>) -> io::Result<mpsc::Sender<()>> {
    let writes = WriteWatch::new(shared.settings.files());
    let mut reloader = Reloader {
        shared: Arc::clone(&shared),
        writes,
        handled: None,
        held_since: None,
        changed_at: Instant::now(),
        read_at: Instant::now(),
    };
    let (handle, dropped) = mpsc::channel();
    thread::Builder::new().name("weave-policy-reload".to_owned()).spawn(move || {
        let mut last_tick = Instant::now();
        while dropped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if !shared.settings.has_bundle() {
                reloader.poll();
            }
            if last_tick.elapsed() >= CLOCK_TICK && shared.program().reads_clock() {
                last_tick = Instant::now();
                shared.announcements.send_replace(());
            }
        }
    })?;
    Ok(handle)
}

struct Reloader {
    shared: Arc<Shared>,
    writes: WriteWatch,
    /// The last revision that was adopted or reported, or why the files could not be read.
    handled: Option<Result<String, String>>,
    changed_at: Instant,
    read_at: Instant,
    /// Since when a change has waited for its writer.
    held_since: Option<Instant>,
}

impl Reloader {
    fn poll(&mut self) {
        if self.writes.poll() {
            self.changed_at = Instant::now();
        }
        // A file may become readable with no change that shows.
        let interval = if matches!(self.handled, Some(Ok(_))) { REREAD_INTERVAL } else { RECENT };
        if self.read_at > self.changed_at + RECENT && self.read_at.elapsed() < interval {
            return;
        }
        self.read_at = Instant::now();
        let found = self.read();
        let revision = found.as_ref().map(Sources::revision).map_err(String::clone);
        if self.handled.as_ref() != Some(&revision) {
            if revision.as_deref() == Ok(self.shared.program().revision()) {
                self.shared.problem.lock().take();
            } else if !self.is_whole(&found) {
                self.changed_at = Instant::now();
                return;
            } else if let Err(problem) = found.as_ref().map_err(String::clone).and_then(|new| self.adopt(new))
            {
                self.shared.report(problem);
            }
            self.handled = Some(revision);
        }
        self.held_since = None;
    }

    fn read(&self) -> Result<Sources, String> {
        Sources::read(&self.shared.settings).map_err(|error| error.to_string())
    }

    /// A file caught half written may compile without its `deny` rules.
    fn is_whole(&mut self, found: &Result<Sources, String>) -> bool {
        thread::sleep(SETTLING_TIME);
        let is_changing = self.writes.poll();
        let Some(path) = self.writes.unfinished() else { return !is_changing && self.read() == *found };
        if self.held_since.get_or_insert_with(Instant::now).elapsed() >= WRITER_PATIENCE {
            self.shared.report(format!("{} is still being written", path.display()));
            // So that the report is withdrawn even if the writer ends with the old contents.
            self.handled = None;
        }
        false
    }

    fn adopt(&self, sources: &Sources) -> Result<(), String> {
        let program = Program::compile(&self.shared.settings, sources).map_err(|error| error.to_string())?;
        self.shared.problem.lock().take();
        self.shared.adopt(program);
        Ok(())
    }
}
