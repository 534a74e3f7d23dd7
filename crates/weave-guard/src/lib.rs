//! The checks that every call to or from a Weave agent passes.
//!
//! A [`Guard`] stands between a verified peer and a [`Backend`]. One short function, [`Guard::serve`], holds all its
//! checks in their order. A feature joins it as a [`Stage`], or as [`Operations`] beside A2A's. A call to another
//! agent is decided by the same [`Policy`], and both stay under a [`LiveDecision`] for as long as they are open.
//!
#![doc = concat!("```\n", include_str!("../examples/guarded_echo.rs"), "```")]

mod audit;
mod audit_signing;
pub mod card;
pub mod chain;
mod decision;
mod inbound;
pub mod jws;
mod limits;
pub mod observe;
mod owner;
mod peers;
mod secret;

pub use audit::LifecycleAudit;
pub use audit_signing::{ExpectedSigner, SvidSigner};
pub use decision::{
    LiveDecision, Policy, PossibleSkills, Subject, arguments_of, is_both_data_and_text, is_denial,
    is_undecided, patiently, quota, refused,
};
pub use inbound::{
    ANY_SKILL, Asker, Attachments, Backend, DuplicateOperation, Guard, Inbound, InboundPolicy, Operations,
    Permitted, SkillRule, Stage, Target,
};
pub use limits::{CallerLimits, CallerQuota};
pub use owner::{MAX_USER_BYTES, Owner, describe_user};
pub use peers::{ExternalError, ExternalPeer, LiveStanding, Roster, Standing, UnknownTarget};
pub use secret::SecretSource;
