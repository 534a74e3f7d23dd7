//! The Weave agent: capabilities behind an inbound guard, and calls to other agents behind an outbound one.
//!
//! ```text
//! in:   mTLS listener -> binding -> inbound guard -> task engine -> capability
//! out:  Context::call -> outbound guard -> client -> resolver -> mTLS pool
//! ```
//!
//! Start with [`Capability`] and [`AgentBuilder`]. The `weave-sdk` crate builds the same agent from a
//! config file.
//!
#![doc = concat!("```\n", include_str!("../examples/by_hand.rs"), "```")]

mod admission;
mod approvals;
mod assembly;
mod backend;
mod bookmarks;
mod builder;
mod capability;
mod card;
mod context;
mod error;
mod extensions;
mod handoff;
pub mod mesh;
mod push;
mod replay_check;
mod retry_policy;
mod running;
mod service;
mod start_error;
mod task_policy;
pub mod worker;
mod workflow;

pub use approvals::{Approval, ApprovalWebhook, ApprovalWebhookError};
pub use bookmarks::Bookmarks;
pub use builder::AgentBuilder;
pub use capability::{Capabilities, Capability, CapabilityInfo, NoInput};
pub use card::DEFAULT_VERSION;
pub use context::{Context, Memory, Scope, State};
pub use error::{Error, Result, WorkflowError};
pub use handoff::Handoff;
pub use push::{PushSettings, is_public_address};
pub use retry_policy::RetryPolicy;
pub use running::RunningAgent;
pub use service::{AgentHandle, BackgroundService, BackgroundServices};
pub use start_error::StartError;
pub use weave_a2a as a2a;
pub use weave_authz::{AuditCause, AuditLevel};
pub use weave_client::{
    Account, Admission, ApprovalAnswer, ApprovalDecision, ApprovalPage, ApprovalRequest, Approvals,
    BudgetError, CallError, Detached, Discovery, FollowedTask, FoundAgent, FoundCapability, Health,
    HealthStatus, Hindrance, Ledger, MESSAGE_SIGNING_EXTENSION, MessageSigning, MessageSigningError,
    NonAgentCall, OWN_METHODS, Outbound, OutboundSettings, ParentTask, Pending, PendingCall, PendingOutput,
    PermittedCall, Proxy, Requester, Reservation, Search, Side, TAG_PREFIX, Vote, WithheldCall,
    exchange::{ExchangeToken, PersonToken},
    handoff::{Authority, HandoffCase, HandoffTerms},
    operator,
    proxy::Route,
    through_outage,
};
pub use weave_guard::{
    Asker, CallerLimits, CallerQuota, ExpectedSigner, ExternalError, ExternalPeer, Inbound, LiveDecision,
    LiveStanding, Operations, Owner, Roster, SecretSource, Stage, Standing, SvidSigner,
    card::{CardError, base_card, sign_card, verify_card},
    chain::{CHAIN_EXTENSION, awaits_renewal},
    observe::{self, Decision, Observer},
};
pub use weave_id::User;
pub use weave_identity::read_certificates;
pub use weave_tasks::{Misfit, ReplayReport, records};
pub use weave_transport::{LocalListener, LocalServer};
pub use workflow::{Node, NodeEvent, Outputs, Workflow, WorkflowEvent};
