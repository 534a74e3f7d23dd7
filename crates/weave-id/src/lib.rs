//! SPIFFE IDs, trust domains, peer patterns and people, with no async runtime.
//!
//! ```
//! use weave_id::{PeerPattern, SpiffeId};
//!
//! let id: SpiffeId = "spiffe://example.org/agent/admin-eu".parse()?;
//! let admins: PeerPattern = "spiffe://example.org/agent/admin-*".parse()?;
//! assert_eq!(id.trust_domain().as_str(), "example.org");
//! assert!(admins.matches(&id));
//! # Ok::<(), weave_id::ParseError>(())
//! ```

mod error;
mod id;
mod pattern;
mod principal;
mod template;
mod text;
mod trust_domain;
mod user;

pub use error::ParseError;
pub use id::SpiffeId;
pub use pattern::PeerPattern;
pub use principal::Principal;
pub use template::IdTemplate;
pub use trust_domain::TrustDomain;
pub use user::User;
