use std::{
    io, mem,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use super::{CLOCK_TICK, Program, Shared, Sources};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SETTLING_TIME: Duration = Duration::from_millis(50);

/// Polls contents, because file events and times miss swapped links and quick edits.
pub(super) fn start(shared: Arc<Shared>) -> io::Result<mpsc::Sender<()>> {
    let (handle, dropped) = mpsc::channel();
    thread::Builder::new().name("weave-policy-reload".to_owned()).spawn(move || {
        let mut handled = None;
        let mut last_tick = Instant::now();
        while dropped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let found = read(&shared);
            if handled.as_ref() != Some(&found) && has_settled(&shared, &found) {
                if let Err(problem) =
                    found.as_ref().map_err(String::clone).and_then(|new| adopt(&shared, new))
                {
                    shared.report(problem);
                }
                handled = Some(found);
            }
            if last_tick.elapsed() >= CLOCK_TICK && shared.program().reads_clock() {
                last_tick = Instant::now();
                shared.announcements.send_replace(());
            }
        }
    })?;
    Ok(handle)
}

fn read(shared: &Shared) -> Result<Sources, String> {
    Sources::read(&shared.settings).map_err(|error| error.to_string())
}

/// A file caught half written may compile without its `deny` rules.
fn has_settled(shared: &Shared, found: &Result<Sources, String>) -> bool {
    thread::sleep(SETTLING_TIME);
    read(shared) == *found
}

fn adopt(shared: &Shared, sources: &Sources) -> Result<(), String> {
    let revision = sources.revision();
    if revision == shared.program().revision() {
        shared.problem.lock().take();
        return Ok(());
    }
    let program = Program::compile(&shared.settings, sources).map_err(|error| error.to_string())?;
    // The old program is freed after the lock, so that decisions do not wait for that.
    let _old = mem::replace(&mut *shared.program.write(), Arc::new(program));
    shared.problem.lock().take();
    shared.announcements.send_replace(());
    tracing::info!(revision, "the policy was reloaded");
    Ok(())
}
