//! Work that runs beside an agent for as long as the agent does.

mod handle;

use std::{error::Error, fmt, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::async_trait;

pub use self::handle::AgentHandle;
use self::handle::Phase;
pub(crate) use self::handle::Serving;
use crate::{Outbound, StartError, audit::Chronicle};

/// How long companions have to return once the agent has stopped.
const PARTING_TIME: Duration = Duration::from_secs(5);

/// Something that runs beside an agent, such as a metrics listener or an exporter. It is not on the call path.
#[async_trait]
pub trait Companion: Send + Sync + 'static {
    /// What to call it in errors and logs, such as `the metrics listener`.
    fn name(&self) -> &'static str;

    /// Takes what it needs, such as a port, before the agent takes up any task. An error fails the start.
    async fn prepare(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(())
    }

    /// Runs, on a task of its own, from the moment the agent serves.
    ///
    /// After [`AgentHandle::stopped`] it has five seconds to return, and may still make calls. The future is
    /// dropped then, or at once if the agent is dropped.
    async fn run(self: Box<Self>, agent: AgentHandle);
}

/// Several companions, for [`AgentBuilder::companions`](crate::AgentBuilder::companions).
#[derive(Default)]
#[must_use]
pub struct Companions(Vec<Box<dyn Companion>>);

/// Companions that are running. Dropping them ends them at once; [`stop`](Self::stop) lets them finish.
#[must_use = "dropping running companions ends them"]
pub(crate) struct RunningCompanions {
    phase: watch::Sender<Phase>,
    tasks: Mutex<Vec<(&'static str, AbortOnDropHandle<()>)>>,
    chronicle: Chronicle,
}

impl Companions {
    /// Adds one.
    pub fn with(mut self, companion: impl Companion) -> Self {
        self.0.push(Box::new(companion));
        self
    }

    /// Adds all of `others`.
    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    pub(crate) async fn prepare(&mut self) -> Result<(), StartError> {
        for companion in &mut self.0 {
            let name = companion.name();
            companion.prepare().await.map_err(|error| StartError::Companion(name, error))?;
        }
        Ok(())
    }

    pub(crate) fn spawn(
        self,
        outbound: Outbound,
        serving: Serving,
        chronicle: Chronicle,
    ) -> RunningCompanions {
        let (phase, phases) = watch::channel(Phase::Serving);
        let handle = AgentHandle::new(outbound, serving, phases);
        let spawn = |companion: Box<dyn Companion>| {
            (companion.name(), AbortOnDropHandle::new(tokio::spawn(companion.run(handle.clone()))))
        };
        RunningCompanions { phase, tasks: Mutex::new(self.0.into_iter().map(spawn).collect()), chronicle }
    }
}

impl RunningCompanions {
    /// Tells them that no more calls are taken.
    pub(crate) fn begin_drain(&self) {
        self.phase.send_modify(|phase| *phase = Phase::Draining.max(*phase));
    }

    /// Tells them that all work has ended, and gives them five seconds to return.
    pub(crate) async fn stop(&self) {
        self.phase.send_replace(Phase::Stopped);
        let deadline = Instant::now() + PARTING_TIME;
        let tasks = std::mem::take(&mut *self.tasks.lock());
        // They run at once, so waiting for each in turn takes no longer than for the slowest.
        for (name, task) in tasks {
            match timeout_at(deadline, task).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => tracing::error!("{name} panicked"),
                Err(_) => tracing::warn!("{name} did not finish in time"),
            }
        }
        // Last, as a companion's last words may be a call.
        self.chronicle.end().await;
    }
}

impl fmt::Debug for Companions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|companion| companion.name())).finish()
    }
}
