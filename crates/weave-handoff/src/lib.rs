//! The authorities for handoffs, in which one agent asks another to use a right that the asker does not have.
//!
//! An [`Authority`] issues the requester's one-shot token, uses it up, and makes the two decisions.
//! [`BuiltinAuthority`] needs no service, and [`HostedAuthority`] asks Iron Book.

mod builtin;
mod hosted;
mod score;
mod token;

pub use builtin::BuiltinAuthority;
pub use hosted::{HostedAuthority, HostedError};
pub use weave_client::handoff::{Authority, HandoffCase, HandoffTerms};
