use std::{str::FromStr, sync::Arc};

use crate::{ParseError, PeerPattern, SpiffeId, User, text, user::check_issuer};

/// Some workloads or people: a [`PeerPattern`], `group:ISSUER/NAME` or `user:ISSUER/SUBJECT`.
///
/// A name or a subject is all that follows the first slash, and has no wildcards.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Principal {
    text: Arc<str>,
    kind: Kind,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    Peers(PeerPattern),
    Group { issuer: Box<str>, name: Box<str> },
    User(SpiffeId),
}

impl Principal {
    /// Whether it covers `caller`, or the `user` for whom that calls. A gateway does not lend its own identity, so
    /// with a user no peer pattern fits.
    pub fn matches(&self, caller: &SpiffeId, user: Option<&User>) -> bool {
        match (&self.kind, user) {
            (Kind::Peers(pattern), None) => pattern.matches(caller),
            (Kind::Group { issuer, name }, Some(user)) => {
                user.issuer() == &**issuer && user.groups().iter().any(|group| **group == **name)
            }
            (Kind::User(id), Some(user)) => user.id() == id,
            _ => false,
        }
    }

    /// The person, if it names one.
    pub fn as_user(&self) -> Option<User> {
        match &self.kind {
            Kind::User(id) => User::from_id(id),
            _ => None,
        }
    }

    /// Whether it names people of that issuer.
    pub fn is_of(&self, issuer: &str) -> bool {
        match &self.kind {
            Kind::Group { issuer: own, .. } => **own == *issuer,
            _ => self.as_user().is_some_and(|user| user.issuer() == issuer),
        }
    }

    /// As written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Principal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (prefix, rest) = text.split_once(':').ok_or(ParseError::Principal)?;
        let parts = rest.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or(ParseError::Principal);
        let kind = match prefix {
            "group" => {
                let (issuer, name) = parts?;
                check_issuer(issuer).map(|()| Kind::Group { issuer: issuer.into(), name: name.into() })?
            }
            "user" => {
                Kind::User(parts.and_then(|(issuer, subject)| User::new(issuer, subject))?.id().clone())
            }
            _ if prefix.eq_ignore_ascii_case("spiffe") => return text.parse().map(PeerPattern::into),
            _ => return Err(ParseError::Principal),
        };
        Ok(Self { text: text.into(), kind })
    }
}

impl From<PeerPattern> for Principal {
    fn from(pattern: PeerPattern) -> Self {
        Self { text: pattern.as_str().into(), kind: Kind::Peers(pattern) }
    }
}

text::shown_as_text!(Principal);
