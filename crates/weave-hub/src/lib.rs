//! The hub: which agents exist, what the operator grants them, and who called whom. It is off the call path.

mod activity;
mod client;
#[cfg(feature = "console")]
mod console;
mod gate;
mod hub;
mod member;
mod registry;
mod settings;
mod standing;
mod stored;
mod upkeep;

pub use activity::{
    CallRecord, CallState, Counts, DecisionOutcome, DecisionPage, DecisionQuery, DecisionRecord, Dropped,
    Edge, EdgeList, HubChanges, RecordLimits, Reporter, RunList, RunNode, RunQuery, RunSummary, RunTree,
    TaskLogLine,
};
pub use client::HubClient;
#[cfg(feature = "console")]
pub use console::{Console, ConsoleError};
pub use hub::Hub;
pub use member::{Member, MemberSettings, StoredError};
pub use registry::wire::{
    AgentPage, Instance, Lease, ListedAgent, ListedCapability, Liveness, Query, Registration,
};
pub use settings::HubSettings;
pub use standing::wire::{Standing, StandingChange, StandingUpdate, Suspension};

pub(crate) fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
