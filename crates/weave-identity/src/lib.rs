//! SPIFFE identity providers and the SVID verifier.
//!
//! An [`IdentityProvider`] delivers [`Credentials`] and keeps them fresh. An [`Identity`] pins one to an ID, hands
//! out the current [`Svid`] and turns a peer's chain into a [`VerifiedPeer`].
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use weave_identity::{Identity, PemFiles};
//!
//! # async fn run(chain: &[rustls_pki_types::CertificateDer<'_>]) -> Result<(), Box<dyn std::error::Error>> {
//! let files = PemFiles::builder("planner.pem", "planner.key", "ca.pem").load().await?;
//! let identity = Identity::new("spiffe://example.org/agent/planner".parse()?, Arc::new(files))?;
//! println!("the chain belongs to {}", identity.verify(chain)?.id());
//! # Ok(())
//! # }
//! ```
//!
//! The default feature `workload-api` adds the `WorkloadApi` provider, and with it a gRPC client.

mod bundles;
mod certificate;
mod error;
mod identity;
mod jws;
mod jwt;
mod pem;
mod pem_files;
mod provider;
mod svid;
mod verifier;
#[cfg(feature = "workload-api")]
mod workload_api;

pub use bundles::Bundles;
pub use error::{IdentityError, VerifyError};
pub use identity::{Changes, Identity};
pub use jwt::{JwtSvid, VerifiedJwt};
pub use pem_files::{PemFiles, PemFilesBuilder};
pub use provider::{Credentials, IdentityProvider};
pub use svid::Svid;
pub use verifier::VerifiedPeer;
#[cfg(feature = "workload-api")]
pub use workload_api::{WorkloadApi, WorkloadApiBuilder};
