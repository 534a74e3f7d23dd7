use std::sync::Arc;

use tokio::sync::watch;
use weave_agent::{AgentBuilder, CallerQuota};

use crate::{
    HubSettings, activity::Activity, gate::Gate, registry::Registry, standing::Book, upkeep::Upkeep,
};

/// Makes an agent the hub. It keeps that agent's identity, listener, policy, audit log and records.
///
/// Hubs that share an ID and a record store are replicas of each other.
///
/// ```no_run
/// # async fn run(agent: weave_agent::AgentBuilder) -> Result<(), Box<dyn std::error::Error>> {
/// use weave_hub::{Hub, HubSettings};
///
/// let settings = HubSettings::new(["spiffe://example.org/operator/*".parse()?]);
/// Hub::new(settings).serve_on(agent).run().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Hub {
    settings: HubSettings,
}

impl Hub {
    /// A hub that has not started.
    pub fn new(settings: HubSettings) -> Self {
        Self { settings }
    }

    /// Adds the hub's methods to `agent`, which must have been given its records and caller limits already.
    ///
    /// Unless those limits say otherwise, each caller gets 200 requests a second, 2,000 in a burst, and 512 open.
    /// Each instance of a member holds a connection, so a large fleet needs more of them in `server_settings`.
    pub fn serve_on(self, agent: AgentBuilder) -> AgentBuilder {
        let (settings, records) = (Arc::new(self.settings), agent.record_store().clone());
        // Counts whatever changes a listing: an agent that comes or goes, its health, or a standing.
        let changes = watch::Sender::new(0);
        let book = Book::new(settings.clone(), records.clone(), changes.clone());
        let registry = Registry::new(
            settings.clone(),
            records.clone(),
            agent.identity().clone(),
            book.clone(),
            changes.clone(),
        );
        agent
            .fallback_quota(CallerQuota::default().rate(200.0, 2000).max_concurrent(512))
            .operations(Gate::new(registry.clone(), &book))
            .operations(Gate::new(book.clone(), &book))
            .operations(Gate::new(Activity::new(records, settings.clone(), changes.subscribe()), &book))
            .service(Upkeep { registry, book, heartbeat_interval: settings.heartbeat_interval })
    }
}
