//! The hub: which agents exist, what the operator grants them, and who called whom. It is off the call path.
//!
//! A [`Hub`] adds its methods to an agent. A [`Member`] joins an agent to it, and a [`HubClient`] asks and steers it.
//! With `weave-sdk`, the config's sections `hub_server` and `hub` do all of this.
//!
//! ```
//! # use std::sync::Arc;
//! # use weave_agent::{AgentBuilder, Outbound, OutboundSettings, Roster};
//! # use weave_authz::{AllowAll, AuditLog, Enforcer, Mode};
//! # use weave_transport::{ClientSettings, Directory, Transport};
//! use weave_hub::{Hub, HubClient, HubSettings, StandingChange};
//!
//! # #[tokio::main] async fn main() -> weave_agent::Result<()> {
//! # let ca = weave_dev::DevCa::new("example.org".parse()?)?;
//! # let policy = || Enforcer::new(Arc::new(AllowAll), Mode::Strict, AuditLog::off());
//! # let transport = |id: &str, peers: Directory| -> weave_agent::Result<Transport> {
//! #     Ok(Transport::new(ca.identity(&id.parse()?)?.0, Arc::new(peers), ClientSettings::default()))
//! # };
//! # let own = transport("spiffe://example.org/agent/hub", Directory::default())?;
//! # let agent = AgentBuilder::new("hub", own.identity().clone(), policy(), own);
//! let settings = HubSettings::new(["spiffe://example.org/user/*".parse()?]);
//! let hub = Hub::new(settings).serve_on(agent).start().await?;
//!
//! # let peers = Directory::default().with_peer(hub.id().clone(), hub.local_addr().try_into()?);
//! # let ada = "spiffe://example.org/user/ada";
//! # let operator = Outbound::new(policy(), transport(ada, peers)?, Roster::new(ada.parse()?), OutboundSettings::default());
//! let change = StandingChange::of("spiffe://example.org/agent/worker".parse()?).suspend("under review");
//! assert!(HubClient::new(&operator, "hub")?.set_standing(&change).await?.is_suspended());
//! # Ok(()) }
//! ```

mod activity;
mod client;
#[cfg(feature = "console")]
mod console;
mod gate;
mod hub;
mod member;
mod record_limits;
mod registry;
mod settings;
mod standing;
mod stored;
mod upkeep;

pub use activity::{
    CallRecord, CallState, Counts, DecisionOutcome, DecisionPage, DecisionQuery, DecisionRecord, Dropped,
    Edge, EdgeList, HubChanges, Person, Reporter, RunList, RunNode, RunQuery, RunSummary, RunTree,
    TaskLogLine,
};
pub use client::HubClient;
#[cfg(feature = "console")]
pub use console::{Console, ConsoleError, ConsolePages, Visitor};
pub use hub::Hub;
pub use member::{Member, MemberSettings, StoredError};
pub use record_limits::RecordLimits;
pub use registry::wire::{
    AgentPage, Instance, Lease, ListedAgent, ListedCapability, Liveness, Query, Registration,
};
pub use settings::HubSettings;
pub use standing::wire::{Standing, StandingChange, StandingUpdate, Suspension};

pub(crate) fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
