//! Development identities and a test kit for Weave. **Not for production.**
//!
//! ```
//! use weave_dev::DevCa;
//!
//! let ca = DevCa::new("example.org".parse()?)?;
//! let (planner, _) = ca.identity(&"spiffe://example.org/agent/planner".parse()?)?;
//! let (worker, _) = ca.identity(&"spiffe://example.org/agent/worker".parse()?)?;
//! assert_eq!(worker.verify(planner.svid()?.chain())?.id(), planner.id());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ca;
pub mod contract;
mod error;
mod issuer;
#[cfg(feature = "kit")]
pub mod kit;
mod manual;
mod server;

pub use ca::{DevCa, PemPaths};
pub use error::DevError;
pub use issuer::{DevIssuer, DevPerson};
pub use manual::ManualProvider;
pub use server::{WorkloadServer, WorkloadServerBuilder};
