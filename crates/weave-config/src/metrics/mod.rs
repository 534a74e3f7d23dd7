//! An agent's metrics and probes.

mod monitor;
mod readiness;
mod recorder;

use std::{error::Error, sync::Arc};

use weave_a2a::async_trait;
use weave_agent::{AgentBuilder, AgentHandle, BackgroundService};
use weave_telemetry::metrics::{MetricsListener, Registration};

use self::{monitor::Monitor, recorder::Recorder};

/// An agent's place on a listener. It shows as starting until the agent serves, and goes when it has stopped.
pub(crate) struct AgentMetrics {
    monitor: Arc<Monitor>,
    /// `None` if the name was taken.
    registration: Option<Registration>,
}

impl AgentMetrics {
    pub(crate) fn new(listener: &MetricsListener, agent_name: &str, max_peers: usize) -> Self {
        let monitor = Arc::new(Monitor::new(Recorder::new(max_peers)));
        Self { registration: listener.register(agent_name, monitor.clone()), monitor }
    }

    pub(crate) fn attach(self, builder: AgentBuilder) -> AgentBuilder {
        builder.observer(self.monitor.recorder()).service(self)
    }
}

#[async_trait]
impl BackgroundService for AgentMetrics {
    fn name(&self) -> &'static str {
        "the metrics listener"
    }

    async fn prepare(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        match self.registration {
            Some(_) => Ok(()),
            None => Err("it serves an agent of this name already".into()),
        }
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        self.monitor.follow(agent).await;
    }
}
