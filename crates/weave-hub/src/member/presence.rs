//! Keeps an agent listed for as long as it serves.

use std::{env, net::SocketAddr, sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{sleep, timeout};
use weave_a2a::{AgentCard, async_trait};
use weave_agent::{AgentHandle, BackgroundService, CallError, LiveStanding};
use weave_tasks::fingerprint;
use weave_transport::Address;

use super::pause::Outage;
use crate::{HubClient, Lease, Liveness, Registration};

const LEAVING_TIME: Duration = Duration::from_secs(2);
/// A component that hangs must not make a serving agent look down.
const HEALTH_TIME: Duration = Duration::from_secs(3);

pub(super) struct Presence {
    pub(super) hub: HubClient,
    pub(super) advertised: Option<Address>,
    pub(super) standing: LiveStanding,
}

struct Listing {
    hub: HubClient,
    instance: String,
    address: Address,
    /// The card that the hub has. A sidecar's changes, and each new SVID signs it anew.
    registered: Option<Arc<AgentCard>>,
}

#[async_trait]
impl BackgroundService for Presence {
    fn name(&self) -> &'static str {
        "the listing in the hub"
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        // An internal member of a mesh has no port to be found at.
        let Some(bound) = agent.local_addr() else { return };
        let Some(address) = self.advertised.or_else(|| address_on(&agent.card())) else {
            return tracing::error!("not listed in the hub: the card has no address; set `hub.advertise`");
        };
        let instance = instance_name(&address, bound);
        let mut listing = Listing { hub: self.hub, instance, address, registered: None };
        tokio::select! {
            () = listing.keep(&agent, &self.standing) => {}
            () = agent.draining() => {}
        }
        if !matches!(timeout(LEAVING_TIME, listing.hub.leave(&listing.instance)).await, Ok(Ok(()))) {
            tracing::info!("the hub was not told of the stop, and will learn of it from the silence");
        }
    }
}

impl Listing {
    async fn keep(&mut self, agent: &AgentHandle, standing: &LiveStanding) {
        let mut outage = Outage::of("stay listed in the hub");
        loop {
            let was_known = standing.is_known();
            let health = timeout(HEALTH_TIME, agent.health()).await;
            let health = health.map_or(Liveness::Degraded, |health| health.status.into());
            let pause = match self.renew(agent.card(), health).await {
                Ok(lease) => {
                    outage.end();
                    lease.heartbeat_interval().mul_f64(0.9 + fastrand::f64() / 10.0)
                }
                Err(error) => outage.after(&error),
            };
            tokio::select! {
                () = sleep(pause) => {}
                // It has been listed as degraded for want of it.
                () = standing.known(), if !was_known => {}
            }
        }
    }

    async fn renew(&mut self, card: Arc<AgentCard>, health: Liveness) -> Result<Lease, CallError> {
        if self.registered.as_ref() == Some(&card)
            && let Some(lease) = self.hub.heartbeat(&self.instance, health).await?
        {
            return Ok(lease);
        }
        let registration = Registration::new(&card, &self.instance, self.address.clone()).health(health);
        let lease = self.hub.register(&registration).await?;
        tracing::info!(hub = %self.hub.id(), advertised = %self.address, "registered");
        self.registered = Some(card);
        Ok(lease)
    }
}

fn address_on(card: &AgentCard) -> Option<Address> {
    let mut urls = card.supported_interfaces.iter().filter_map(|offer| offer.url.strip_prefix("https://"));
    let authority = urls.next()?.split('/').next()?;
    authority.parse().or_else(|_| format!("{authority}:443").parse()).ok()
}

/// The same after a crash, so that restarts do not fill the hub's places for this agent with dead instances.
fn instance_name(address: &Address, bound: SocketAddr) -> String {
    let mut name = fingerprint(&json!([address.to_string(), bound.to_string(), env::var("HOSTNAME").ok()]));
    name.truncate(12);
    name
}
