//! Work that runs beside an agent for as long as the agent does.

mod handle;
mod servers;

use std::{error::Error, fmt, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use weave_a2a::async_trait;
use weave_client::Outbound;
use weave_guard::LifecycleAudit;

pub use self::handle::AgentHandle;
use self::handle::Phase;
pub(crate) use self::{handle::Serving, servers::Servers};
use crate::StartError;

/// How long background services have to return once the agent has stopped.
const PARTING_TIME: Duration = Duration::from_secs(5);

/// Something that runs beside an agent, such as a metrics listener or an exporter. It is not on the call path.
#[async_trait]
pub trait BackgroundService: Send + Sync + 'static {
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

/// Several services, for [`AgentBuilder::companions`](crate::AgentBuilder::companions).
#[derive(Default)]
#[must_use]
pub struct BackgroundServices(Vec<Box<dyn BackgroundService>>);

/// BackgroundServices that are running. Dropping them ends them at once; [`stop`](Self::stop) lets them finish.
#[must_use = "dropping running services ends them"]
pub(crate) struct RunningServices {
    phase: watch::Sender<Phase>,
    tasks: Mutex<Vec<(&'static str, AbortOnDropHandle<()>)>>,
    lifecycle: LifecycleAudit,
}

impl BackgroundServices {
    /// Adds one.
    pub fn with(mut self, service: impl BackgroundService) -> Self {
        self.0.push(Box::new(service));
        self
    }

    /// Adds all of `others`.
    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    pub(crate) async fn prepare(&mut self) -> Result<(), StartError> {
        for service in &mut self.0 {
            let name = service.name();
            service.prepare().await.map_err(|error| StartError::BackgroundService(name, error))?;
        }
        Ok(())
    }

    pub(crate) fn spawn(
        self,
        outbound: Outbound,
        serving: Serving,
        lifecycle: LifecycleAudit,
    ) -> RunningServices {
        let (phase, phases) = watch::channel(Phase::Serving);
        let handle = AgentHandle::new(outbound, serving, phases);
        let spawn = |service: Box<dyn BackgroundService>| {
            (service.name(), AbortOnDropHandle::new(tokio::spawn(service.run(handle.clone()))))
        };
        RunningServices { phase, tasks: Mutex::new(self.0.into_iter().map(spawn).collect()), lifecycle }
    }
}

impl RunningServices {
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
        // Last, as a service's last words may be a call.
        self.lifecycle.end().await;
    }
}

impl fmt::Debug for BackgroundServices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|service| service.name())).finish()
    }
}
