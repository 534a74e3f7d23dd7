//! The commands of one run, each under its keeper.

use std::{
    cell::RefCell,
    env,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::mpsc,
    task::JoinHandle,
    time::timeout,
};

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
    running: RefCell<Vec<(Child, JoinHandle<()>)>>,
    endings: mpsc::Sender<Failure>,
}

impl Processes {
    /// The receiver hears of the first command that ends.
    pub(super) fn new(label_width: usize) -> Result<(Self, mpsc::Receiver<Failure>), Failure> {
        let failed = |error| Failure::new(Kind::Internal, "cannot keep track of processes").because(&error);
        let (weave, descendants) =
            (env::current_exe().map_err(failed)?, Descendants::adopt().map_err(failed)?);
        let (endings, receiver) = mpsc::channel(1);
        Ok((Self { weave, label_width, descendants, running: RefCell::default(), endings }, receiver))
    }

    pub(super) fn weave(&self) -> &Path {
        &self.weave
    }

    pub(super) fn start(
        &self,
        label: &str,
        command: &[&OsStr],
        dir: &Path,
        environment: Environment,
    ) -> Result<(), Failure> {
        let mut keeper = Command::new(&self.weave);
        keeper.args([KEEPER_COMMAND, "--"]).args(command).current_dir(dir);
        for (variable, value) in environment {
            match value {
                Some(value) => keeper.env(variable, value),
                None => keeper.env_remove(variable),
            };
        }
        self.watch(label, keeper)
            .map_err(|error| Failure::new(Kind::Internal, format!("cannot start {label}")).because(&error))
    }

    /// Returns once no process is left and their last lines are shown.
    pub(super) async fn stop(self) {
        let (mut keepers, logs): (Vec<_>, Vec<_>) = self.running.into_inner().into_iter().unzip();
        // Waiting closes a keeper's input, which tells it to stop.
        let _ = timeout(descendants::PATIENCE, join_all(keepers.iter_mut().map(Child::wait))).await;
        // The processes of a keeper that was killed have become ours.
        if let Err(error) = self.descendants.end().await {
            note(format_args!("warning: some processes may be left: {error}"));
        }
        let _ = timeout(LOG_PATIENCE, join_all(logs)).await;
    }

    fn watch(&self, label: &str, mut keeper: Command) -> io::Result<()> {
        let (log, log_writer) = io::pipe()?;
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_writer).spawn()?;
        let mut report = BufReader::new(keeper.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();

        let prefix = format!("{label:0$} | ", self.label_width);
        // On a thread, so that a stalled reader of our output cannot hold up identities or signals.
        let shown = tokio::task::spawn_blocking(move || {
            logs::each_line(log, |line| note(format_args!("{prefix}{line}")))
        });
        self.running.borrow_mut().push((keeper, shown));

        let (label, endings) = (label.to_owned(), self.endings.clone());
        tokio::spawn(async move {
            let failure = match report.next_line().await {
                Ok(Some(status)) => Failure::new(Kind::Interrupted, format!("{label} ended ({status})"))
                    .hint("see its last lines above; a command must stay in the foreground"),
                _ => Failure::new(Kind::Interrupted, format!("the keeper process of {label} ended")),
            };
            // Only the first is wanted.
            let _ = endings.try_send(failure);
        });
        Ok(())
    }
}
