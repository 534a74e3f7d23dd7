//! Calls to A2A agents, under our identity and our own policy. It needs no server.
//!
//! ```text
//! Outbound::call | a proxy -> outbound guard -> A2A client -> resolver -> mTLS pool
//! ```
//!
//! Start with [`Outbound`]. A call that a task makes has a [`ParentTask`]: it carries that task's chain and a part
//! of its budget, and is canceled with it unless it is [detached](PendingCall::detach).
//!
#![doc = concat!("```\n", include_str!("../examples/denied_at_home.rs"), "```")]

pub mod approvals;
mod budget;
pub mod children;
mod discovery;
mod erasure;
mod error;
pub mod exchange;
mod external;
pub mod handoff;
mod health;
mod message_signing;
pub mod operator;
mod outbound;
mod parent;
pub mod plain_http;
pub mod proxy;

pub use approvals::{
    ApprovalAnswer, ApprovalDecision, ApprovalPage, ApprovalRequest, Hindrance, Vote, WithheldCall,
};
pub use budget::{Account, BudgetError, HeldAmount, Ledger, Reservation, through_outage};
pub use discovery::{Discovery, FoundAgent, FoundCapability, Search};
pub use error::{CallError, Side};
pub use exchange::PersonToken;
pub use health::{GET_HEALTH, Health, HealthStatus};
pub use message_signing::{MESSAGE_SIGNING_EXTENSION, MessageSigning, MessageSigningError, SigningExtension};
pub use outbound::is_failed_call;
pub use outbound::{
    Admission, Approvals, CallMonitor, Detached, FollowedTask, Listener, NonAgentCall, Outbound,
    OutboundSettings, PeerClients, Pending, PendingCall, PendingOutput, PermittedCall, Relay, Requester,
    StartTerms, TAG_PREFIX, ends_cancel, task_with_message,
};
pub use parent::{ParentTask, RequestWriter};
pub use proxy::{OWN_METHODS, Proxy};
