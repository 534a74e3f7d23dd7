//! A task engine for A2A agents, built on an append-only event log.
//!
//! An [`Engine`] is a [`Handler`](weave_a2a::Handler). It gives each new task to your [`Executor`] and
//! saves every event to a [`TaskLog`] before anyone hears of it. A task that ends at once is one write.
//! Answers, streams and resumed streams
//! are all reads of that log, always under the task's owner.
//!
//! ```
//! use weave_a2a::{Artifact, Call, Handler, Message, Request, Response, async_trait};
//! use weave_tasks::{Engine, Executor, Limits, MemoryStore, Outcome, Run};
//!
//! struct Shout;
//!
//! #[async_trait]
//! impl Executor for Shout {
//!     type Caller = String;
//!
//!     async fn execute(&self, _: String, run: Run) -> Outcome {
//!         Outcome::completed().with_artifact(Artifact::new("loud", run.message().text().to_uppercase()))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), weave_a2a::Error> {
//! let engine = Engine::new(Shout, std::sync::Arc::new(MemoryStore::default()), Limits::default());
//! let send = Request::SendMessage(Message::user("hello").into());
//! let Response::Reply(reply) = engine.handle(Call::new("alice".to_owned()), send).await? else { panic!() };
//! assert_eq!(reply.output(), "HELLO");
//! # Ok(()) }
//! ```

mod backlog;
mod condition;
mod digest;
mod engine;
mod error;
mod executor;
mod leased;
mod limits;
pub mod log;
mod origin;
mod outcome;
pub mod records;
mod run;
mod signals;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
mod tasks;
mod webhooks;

pub use digest::short as fingerprint;
pub use engine::{Engine, Misfit, ReplayReport, StepLog, StepRecord, StoredApproval, Tally};
pub use error::{RunError, StoreError};
pub use executor::{Caller, Executor};
pub use limits::Limits;
pub use log::{
    Child, DescribeRequest, MemoryStore, NeededApproval, Renewal, TaskLog, WaitingWork, Waits, awaits_person,
};
pub use origin::Origin;
pub use outcome::{Outcome, ResumeDecision};
pub use records::{MemoryRecords, Records};
pub use run::{ApprovalStatus, Clearance, Run, StateWatch, Step, step_label};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sql::OpenError;
#[cfg(feature = "postgres")]
pub use sql::PostgresStore;
#[cfg(feature = "sqlite")]
pub use sql::SqliteStore;
pub use tasks::StateWatcher;
pub use webhooks::{Delivery, Notification, Webhooks};
