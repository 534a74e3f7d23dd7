//! The commands of one run, each under its keeper.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    descendants::{self, Descendants},
    environment::Environment,
    keeper::KEEPER_COMMAND,
    logs,
};
use crate::{
    failure::{Failure, Kind},
    output::note,
};

/// How long the last lines may take, if a reader of ours is slow or a survivor holds the pipe.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Processes {
    /// Asked for at the start: the answer changes if the file is replaced.
    weave: PathBuf,
    label_width: usize,
    descendants: Descendants,
}

/// One start of a command.
pub(super) struct Process {
    keeper: Child,
    report: Lines<BufReader<ChildStdout>>,
    log_ended: CancellationToken,
}

impl Processes {
    pub(super) fn new(label_width: usize) -> Result<Self, Failure> {
        let failed = |error| Failure::new(Kind::Internal, "cannot keep track of processes").because(&error);
        let (weave, descendants) =
            (env::current_exe().map_err(failed)?, Descendants::adopt().map_err(failed)?);
        Ok(Self { weave, label_width, descendants })
    }

    pub(super) fn weave(&self) -> &Path {
        &self.weave
    }

    /// `on_line` sees each line of the output before it is shown.
    pub(super) fn start(
        &self,
        label: &str,
        command: &[OsString],
        dir: &Path,
        environment: &Environment,
        on_line: impl Fn(&str) + Send + 'static,
    ) -> io::Result<Process> {
        let mut keeper = Command::new(&self.weave);
        keeper.args([KEEPER_COMMAND, "--"]).args(command).current_dir(dir);
        for (variable, value) in environment {
            match value {
                Some(value) => keeper.env(variable, value),
                None => keeper.env_remove(variable),
            };
        }
        let (log, log_writer) = io::pipe()?;
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_writer).spawn()?;
        let report = BufReader::new(keeper.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();

        let (prefix, log_ended) = (format!("{label:0$} | ", self.label_width), CancellationToken::new());
        let reading = log_ended.clone().drop_guard();
        // On a thread, so that a stalled reader of our output cannot hold up identities or signals.
        tokio::task::spawn_blocking(move || {
            logs::each_line(log, |line| {
                on_line(line);
                note(format_args!("{prefix}{line}"));
            });
            drop(reading);
        });
        Ok(Process { keeper, report, log_ended })
    }

    /// Returns once no process is left and their last lines are shown.
    pub(super) async fn stop(&self, mut running: Vec<Process>) {
        join_all(running.iter_mut().map(Process::stop)).await;
        // The processes of a keeper that was killed have become ours.
        if let Err(error) = self.descendants.end().await {
            note(format_args!("warning: some processes may be left: {error}"));
        }
        join_all(running.iter().map(Process::last_lines)).await;
    }
}

impl Process {
    /// Gives the command's status, or nothing if its keeper ended first.
    pub(super) async fn ended(&mut self) -> Option<String> {
        self.report.next_line().await.ok().flatten()
    }

    pub(super) async fn stop(&mut self) {
        // Waiting closes a keeper's input, which tells it to stop.
        let _ = timeout(descendants::PATIENCE, self.keeper.wait()).await;
    }

    pub(super) async fn last_lines(&self) {
        let _ = timeout(LOG_PATIENCE, self.log_ended.cancelled()).await;
    }
}
