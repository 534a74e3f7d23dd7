//! SPIFFE identity providers and the SVID verifier.
//!
//! An [`IdentityProvider`] delivers [`Credentials`] and keeps them fresh. An [`Identity`] pins one to an ID, hands
//! out the current [`Svid`] and turns a peer's chain into a [`VerifiedPeer`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use weave_identity::{Identity, PemFiles};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let id: weave_id::SpiffeId = "spiffe://example.org/agent/planner".parse()?;
//! # let (ca, folder) = (weave_dev::DevCa::new("example.org".parse()?)?, tempfile::tempdir()?);
//! # let hour = std::time::Duration::from_secs(3600);
//! # let weave_dev::PemPaths { certificate, private_key, ca_cert, .. } = ca.write_pem(&id, hour, folder.path())?;
//! # let chain = ca.issue(&"spiffe://example.org/agent/worker".parse()?, hour)?.chain().to_vec();
//! let files = PemFiles::builder(certificate, private_key, ca_cert).load().await?;
//! let identity = Identity::new(id, Arc::new(files))?;
//! assert_eq!(identity.verify(&chain)?.id().as_str(), "spiffe://example.org/agent/worker");
//! # Ok(()) }
//! ```
//!
//! The default feature `workload-api` adds the `WorkloadApi` provider, and with it a gRPC client. The default
//! feature `bundle-endpoint` adds `Federated`, which fetches the roots of partners.

#[cfg(feature = "bundle-endpoint")]
mod bundle_endpoint;
mod bundles;
mod certificate;
mod client_tls;
mod error;
mod identity;
mod jws;
mod jwt;
mod name_constraints;
mod pem;
mod pem_files;
mod provider;
mod svid;
mod verifier;
#[cfg(feature = "workload-api")]
mod workload_api;

/// For implementing [`IdentityProvider`].
pub use async_trait::async_trait;
#[cfg(feature = "bundle-endpoint")]
pub use bundle_endpoint::{BundleEndpoint, Federated};
pub use bundles::Bundles;
pub use client_tls::ExpectedServer;
pub use error::{IdentityError, NoSvid, VerifyError};
pub use identity::{Changes, Identity};
pub use jwt::{JwtSvid, VerifiedJwt};
pub use pem::{certificate_pem, read_certificates};
pub use pem_files::{PemFiles, PemFilesBuilder};
pub use provider::{Credentials, IdentityProvider};
pub use svid::Svid;
pub use verifier::VerifiedPeer;
#[cfg(feature = "workload-api")]
pub use workload_api::{WorkloadApi, WorkloadApiBuilder};
