//! Policy decisions and their audit log.
//!
//! An [`Authorizer`] judges a [`PolicyInput`]. An [`Enforcer`] applies the [`Mode`] to that verdict, writes
//! it to the [`AuditLog`], and only then hands out a [`Permit`]. A [`PolicyCheck`] asks without any of
//! that, and says which rule decided.
//!
//! ```
//! use std::sync::Arc;
//! use weave_authz::{AuditLevel, AuditLog, Direction, Enforcer, Mode, PolicyInput, Rule, Rules};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let rules = Rules::new(vec![Rule::allow(["spiffe://example.org/agent/*".parse()?])]);
//! let enforcer = Enforcer::new(Arc::new(rules), Mode::Strict, AuditLog::stderr());
//!
//! let caller = "spiffe://example.org/agent/planner".parse()?;
//! let callee = "spiffe://example.org/agent/worker".parse()?;
//! let input = PolicyInput::new(Direction::Inbound, caller, callee, "SendMessage");
//! let permit = enforcer.check(&input, AuditLevel::Info).await?;
//! println!("allowed by decision {}", permit.decision_id());
//! # Ok(())
//! # }
//! ```

mod arguments;
mod audit;
mod authorizer;
mod cause;
mod changes;
mod demand;
mod document;
mod enforcer;
#[cfg(any(feature = "rego", feature = "opa"))]
mod error;
mod finding;
mod input;
#[cfg(feature = "opa")]
mod opa;
#[cfg(any(feature = "rego", feature = "opa"))]
mod package;
mod permit;
#[cfg(feature = "rego")]
mod rego;
#[cfg(any(feature = "bundles", feature = "opa"))]
mod remote;
mod rules;
mod settings;
mod shadow;
mod trial;
mod verdict;

pub use arguments::Arguments;
/// For implementing [`Authorizer`].
pub use async_trait::async_trait;
pub use audit::{
    AuditEntry, AuditFault, AuditFaultKind, AuditFiles, AuditLog, AuditMatch, AuditPlace, AuditQuery,
    AuditReport, AuditSettings, AuditSink, AuditVerifier, CheckpointChecker, CheckpointSigner, Decider,
    EarlierRoot, EraseError, Erased, Erasure, InvalidRecord, RecordedDecision, RootSource, audit_files,
};
pub use authorizer::{AllowAll, Authorizer};
pub use cause::AuditCause;
pub use changes::Changes;
pub use demand::Demand;
pub use enforcer::Enforcer;
#[cfg(any(feature = "rego", feature = "opa"))]
pub use error::PolicyError;
pub use finding::{Finding, FindingRole};
pub use input::{AgentInfo, Direction, PolicyInput};
#[cfg(feature = "opa")]
pub use opa::{Opa, OpaBuilder};
pub use permit::{Permit, Refusal, RefusalKind};
#[cfg(feature = "bundles")]
pub use rego::{Bundle, BundleVersion};
#[cfg(feature = "rego")]
pub use rego::{Rego, RegoBuilder};
#[cfg(any(feature = "bundles", feature = "opa"))]
pub use remote::ServerAccess;
pub use rules::{AgentFacts, RuleFault};
pub use rules::{Rule, Rules};
pub use settings::{AuditLevel, Mode, UnknownSetting};
#[cfg(feature = "rego")]
pub use trial::{Case, InvalidCases};
pub use trial::{Judgment, PolicyCheck, TrialCall, Unjudged};
pub use verdict::{Outcome, Verdict};
