//! The process above each command. It outlives a killed `weave dev` for long enough to clear up.

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, WaitOptions, setsid, wait};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::descendants::Descendants;
use crate::{
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

pub(crate) const KEEPER_COMMAND: &str = "dev-keeper";

#[derive(clap::Args)]
pub(crate) struct Keeper {
    program: OsString,
    arguments: Vec<OsString>,
}

impl Keeper {
    /// Runs the program until it ends or standard input closes, as it does however the parent ends.
    ///
    /// If the program ends first, its status goes to standard output. Its own output is all on standard error.
    pub(crate) async fn run(&self, out: &mut Output) -> Result<Status, Failure> {
        self.keep(out).await.map(|()| Status::Done).map_err(|error| Failure::of(Kind::Internal, &error))
    }

    async fn keep(&self, out: &mut Output) -> io::Result<()> {
        // With no terminal, Ctrl-C reaches `weave dev` alone, and a prompt for a password fails at once.
        setsid()?;
        let descendants = Descendants::adopt()?;
        let stop = crate::signal::catch()?;
        let child_ended = signal(SignalKind::child())?;
        // In a group of its own, where a script's `kill 0` spares us.
        let child = Command::new(&self.program)
            .args(&self.arguments)
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()?;

        let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            status = reap_until(Pid::from_child(&child), child_ended) => {
                // With nobody left to tell, the rest must still be ended.
                let _ = out.line(status);
            }
            _ = tokio::io::copy(&mut stdin, &mut nowhere) => {}
            () = stop => {}
        }
        descendants.end().await
    }
}

/// Adopted orphans are reaped too, or they would pile up as zombies.
async fn reap_until(command: Pid, mut child_ended: Signal) -> ExitStatus {
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == command {
                return ExitStatus::from_raw(status.as_raw());
            }
        }
        child_ended.recv().await;
    }
}
