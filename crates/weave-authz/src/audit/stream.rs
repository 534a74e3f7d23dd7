//! A destination that may block, such as a pipe that nobody reads.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::mpsc::{self, RecvTimeoutError, TryRecvError},
    thread,
    time::Duration,
};

const PATIENCE: Duration = Duration::from_secs(2);

/// Writes on a thread of its own, so that a blocked stream costs one wait and then only refusals.
pub(super) struct Stream {
    lines: mpsc::SyncSender<Vec<u8>>,
    outcomes: mpsc::Receiver<io::Result<()>>,
    is_stalled: bool,
}

impl Stream {
    pub(super) fn stdout() -> Self {
        Self::standard(true)
    }

    pub(super) fn stderr() -> Self {
        Self::standard(false)
    }

    pub(super) fn of(mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) -> Self {
        let (lines, waiting) = mpsc::sync_channel::<Vec<u8>>(1);
        let (done, outcomes) = mpsc::sync_channel(1);
        let spawned = thread::Builder::new().name("weave-audit-stream".to_owned()).spawn(move || {
            let mut may_be_torn = false;
            for mut line in waiting {
                if may_be_torn {
                    line.insert(0, b'\n');
                }
                let outcome = write(&line);
                may_be_torn = outcome.is_err();
                done.send(outcome).ok();
            }
        });
        if let Err(error) = spawned {
            tracing::error!(%error, "the audit log's thread cannot run");
        }
        Self { lines, outcomes, is_stalled: false }
    }

    /// Takes the line for good, though it may not be out yet: [`check`](Self::check) tells.
    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.check()?;
        self.lines.send(line.to_vec()).map_err(|_| ended())?;
        match self.outcomes.recv_timeout(PATIENCE) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Disconnected) => Err(ended()),
            Err(RecvTimeoutError::Timeout) => {
                self.is_stalled = true;
                Ok(())
            }
        }
    }

    /// Fails while a line is still on its way out.
    pub(super) fn check(&mut self) -> io::Result<()> {
        if !self.is_stalled {
            return Ok(());
        }
        match self.outcomes.try_recv() {
            Ok(outcome) => {
                self.is_stalled = false;
                outcome
            }
            Err(TryRecvError::Empty) => Err(io::Error::other("the stream is blocked")),
            Err(TryRecvError::Disconnected) => Err(ended()),
        }
    }

    /// Logs take the same locks, so lines do not mix. After `2>&1` that takes both.
    fn standard(is_stdout: bool) -> Self {
        let are_one = identity(io::stdout()).is_some_and(|out| Some(out) == identity(io::stderr()));
        Self::of(move |line| {
            let _stdout = (is_stdout || are_one).then(|| io::stdout().lock());
            let _stderr = (!is_stdout || are_one).then(|| io::stderr().lock());
            match is_stdout {
                true => io::stdout().write_all(line).and_then(|()| io::stdout().flush()),
                false => io::stderr().write_all(line),
            }
        })
    }
}

fn identity(stream: impl AsFd) -> Option<(u64, u64)> {
    let metadata = File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

fn ended() -> io::Error {
    io::Error::other("the thread that writes it has ended")
}
