//! The signed-in person in a record.

use serde::{Deserialize, Serialize};
use weave_id::User;

/// A person for whom a call was made, on the reporter's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Person {
    /// The gateway's name for who signed them in.
    pub issuer: String,
    /// Who they are there.
    pub subject: String,
    /// Their name, if the reporter knew it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Likewise their address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
}

impl Person {
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        [&self.issuer, &self.subject].into_iter().chain(&self.name).chain(&self.email).map(String::as_str)
    }

    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [&mut self.issuer, &mut self.subject].into_iter().chain(&mut self.name).chain(&mut self.email)
    }
}

impl From<&User> for Person {
    fn from(user: &User) -> Self {
        Self {
            issuer: user.issuer().into(),
            subject: user.subject().into(),
            name: user.name().map(Into::into),
            email: user.email().map(Into::into),
        }
    }
}
