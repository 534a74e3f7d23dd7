//! The two sides' common part in a handoff: who issues one-shot tokens, and what a token is for.

mod authority;
mod request;
mod token;

pub(crate) use self::request::HandoffRequest;
pub use self::{
    authority::{Authority, DELEGATE, HandoffCase, HandoffTerms},
    token::{HandoffToken, builtin_did},
};
