//! Keeps one command running: starts it again when it ends or its sources change.

use std::{
    convert::Infallible,
    fmt::Display,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::{
    sync::SetOnce,
    time::{sleep, timeout},
};

use super::{
    changes::{Changes, Trigger},
    plan::Plan,
    ports,
    processes::{Process, Processes},
    service::Service,
    session::Session,
};
use crate::{
    failure::{Failure, Kind},
    output::note,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A command that has served for this long starts again from the first pause.
const STEADY: Duration = Duration::from_secs(10);

/// What the supervisors of one run share.
pub(super) struct Run<'a> {
    pub(super) plan: &'a Plan,
    pub(super) session: &'a Session,
    pub(super) processes: &'a Processes,
    pub(super) timeout: Duration,
    pub(super) restarts: bool,
    /// Whether a person sees a failed first start. A script would wait for `ready` in vain.
    pub(super) is_attended: bool,
    pub(super) announced: SetOnce<()>,
}

pub(super) struct Supervisor<'a> {
    run: &'a Run<'a>,
    service: &'a Service<'a>,
    /// It outlives [`supervise`](Self::supervise), so that the run can stop it cleanly.
    pub(super) process: Option<Process>,
    /// The command has said that it cannot bind, so its ports are no longer held while it starts.
    has_conflict: Arc<AtomicBool>,
}

/// Why one start of the command is over.
enum End {
    Changed(PathBuf),
    Failed { failure: Failure, served_for: Option<Duration> },
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(run: &'a Run<'a>, service: &'a Service<'a>) -> Self {
        Self { run, service, process: None, has_conflict: Arc::default() }
    }

    /// Returns only with a failure that ends the whole run.
    pub(super) async fn supervise(&mut self) -> Result<Infallible, Failure> {
        if let Some(earlier) = &self.service.after {
            earlier.wait().await;
        }
        loop {
            self.keep_until_changed().await?;
        }
    }

    async fn keep_until_changed(&mut self) -> Result<(), Failure> {
        // Taken before the start, so that an edit during the build counts.
        let mut changes = match self.run.restarts {
            true => Changes::since_now(self.service.sources(self.run.plan).await).await,
            false => Changes::default(),
        };
        let (mut has_served, mut pause) = (false, FIRST_PAUSE);
        let file = loop {
            let had_conflict = self.has_conflict.load(Ordering::Relaxed);
            let (failure, served_for) = match self.run_once(&mut changes).await? {
                End::Changed(file) => break file,
                End::Failed { failure, served_for } => (failure, served_for),
            };
            self.stop().await;
            if served_for.is_none() && !had_conflict && self.has_conflict.load(Ordering::Relaxed) {
                self.tell("starting again, without holding its port");
                continue;
            }
            let is_announced = self.run.announced.initialized();
            let can_be_mended = self.run.is_attended && failure.kind == Kind::Interrupted;
            if !(self.run.restarts && (is_announced || can_be_mended)) {
                return Err(failure);
            }

            has_served |= served_for.is_some();
            if !has_served {
                // These sources have never worked, as when they do not build.
                note(&failure);
                self.tell(format_args!("waiting for a change; files watched: {}", changes.count()));
                break changes.next(Trigger::Write).await;
            }
            if served_for.is_some_and(|time| time >= STEADY) {
                pause = FIRST_PAUSE;
            }
            note(format_args!("warning: {}; starting it again in {pause:?}", failure.message));
            tokio::select! {
                file = changes.next(Trigger::Write) => break file,
                () = sleep(pause) => pause = LONGEST_PAUSE.min(2 * pause),
            }
        };
        self.tell(format_args!("restarting, since {} changed", self.shown(&file).display()));
        self.stop().await;
        Ok(())
    }

    async fn run_once(&mut self, changes: &mut Changes) -> Result<End, Failure> {
        let (run, service) = (self.run, self.service);
        let process = self.process.insert(self.start()?);
        let mut ready_at = None;
        let serving = async {
            tokio::select! {
                // A build may write a source again as it was.
                file = changes.next(Trigger::Content) => return Ok(file),
                ready = timeout(run.timeout, service.ready(run.plan, run.session)) => {
                    ready.map_err(|_| too_slow(service, run.timeout))??;
                }
            }
            ready_at = Some(Instant::now());
            if service.was_ready.set(()).is_err() {
                note(format_args!("{}: ready again", service.label));
            }
            Ok::<_, Failure>(changes.next(Trigger::Write).await)
        };
        let failure = tokio::select! {
            status = process.ended() => ended(&service.label, status)?,
            served = serving => match served {
                Ok(file) => return Ok(End::Changed(file)),
                Err(failure) => failure,
            },
        };
        Ok(End::Failed { failure, served_for: ready_at.map(|time| time.elapsed()) })
    }

    fn start(&self) -> Result<Process, Failure> {
        let Service { label, member, command, environment, ports: own, .. } = self.service;
        let (ports, own, has_conflict) =
            (self.run.plan.ports.clone(), own.clone(), self.has_conflict.clone());
        match has_conflict.load(Ordering::Relaxed) {
            true => ports.release(&own),
            false => ports.share(&self.service.early_ports()),
        }
        // A server without `SO_REUSEADDR` cannot bind beside us, and only its output tells of that.
        let on_line = move |line: &str| {
            if ports::tells_of_conflict(line) {
                has_conflict.store(true, Ordering::Relaxed);
                ports.release(&own);
            }
        };
        (self.run.processes.start(label, command, &member.dir, environment, on_line))
            .map_err(|error| Failure::new(Kind::Internal, format!("cannot start {label}")).because(&error))
    }

    async fn stop(&mut self) {
        if let Some(process) = &mut self.process {
            process.stop().await;
            process.last_lines().await;
        }
        self.process = None;
        self.run.plan.ports.lock(&self.service.ports);
    }

    fn tell(&self, news: impl Display) {
        note(format_args!("{}: {news}", self.service.label));
    }

    fn shown<'p>(&self, file: &'p Path) -> &'p Path {
        file.strip_prefix(&self.run.plan.folder).unwrap_or(file)
    }
}

/// The loss of a keeper ends the run: what it kept can no longer be told from the others' processes.
fn ended(label: &str, status: Option<String>) -> Result<Failure, Failure> {
    let status = status
        .ok_or_else(|| Failure::new(Kind::Interrupted, format!("the keeper process of {label} ended")))?;
    Ok(Failure::new(Kind::Interrupted, format!("{label} ended ({status})"))
        .hint("see its last lines above; a command must stay in the foreground"))
}

fn too_slow(Service { label, address, .. }: &Service<'_>, limit: Duration) -> Failure {
    Failure::new(Kind::TimedOut, format!("{label} was not ready at {address} within {limit:?}"))
        .hint("it must listen at $HOST:$PORT; if it was still building, raise --timeout")
}
