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

mod approvals;
mod assembly;
mod audit;
mod bookmarks;
mod budget;
mod builder;
mod capability;
mod card;
mod checkpoint;
mod companion;
mod context;
mod delegation;
mod direct;
mod discovery;
mod egress;
mod error;
mod executor;
mod extensions;
mod handoff;
mod health;
mod inbound;
mod memory;
pub mod mesh;
mod message_signing;
pub mod observe;
mod operation;
mod outbound;
mod pass;
mod possible_skills;
mod proxy;
mod push;
mod roster;
mod running;
mod seal;
mod secret;
pub mod sidecar;
mod signing;
mod standing;
mod start_error;
mod throttle;
mod vigil;
mod workflow;

pub use approvals::{
    Approval, ApprovalAnswer, ApprovalPage, ApprovalRequest, ApprovalWebhook, ApprovalWebhookError,
    Approvals, Decision, Ruling,
};
pub use audit::ExpectedSigner;
pub use budget::{Account, BudgetError, Ledger, Reservation};
pub use builder::AgentBuilder;
pub use capability::{Capabilities, Capability, CapabilityInfo, NoInput};
pub use card::base_card;
pub use companion::{AgentHandle, Companion, Companions};
pub use context::Context;
pub use delegation::{CHAIN_EXTENSION, awaits_renewal};
pub use discovery::{Discovery, FoundAgent, FoundCapability, Search};
pub use error::{Error, Result};
pub use handoff::*;
pub use health::*;
pub use inbound::OWN_METHODS;
pub use memory::{Memory, Scope, State};
pub use message_signing::{MESSAGE_SIGNING_EXTENSION, MessageSigning, MessageSigningError};
pub use observe::Observer;
pub use operation::{Asker, Operations};
pub use outbound::*;
pub use proxy::{LocalListener, Proxy, RunningProxy};
pub use push::{PushSettings, is_public_address};
pub use roster::Roster;
pub use running::RunningAgent;
pub use secret::SecretSource;
pub use signing::{CardError, sign_card, verify_card};
pub use standing::{LiveStanding, Standing};
pub use start_error::StartError;
pub use throttle::{CallerLimits, CallerQuota};
pub use weave_a2a as a2a;
pub use weave_authz::AuditLevel;
#[doc(hidden)]
pub use weave_identity::read_certificates;
pub use workflow::{Node, NodeEvent, Outputs, Workflow, WorkflowError, WorkflowEvent};
