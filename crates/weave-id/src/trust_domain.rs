use std::{str::FromStr, sync::Arc};

use crate::{ParseError, text};

const MAX_BYTES: usize = 255;

/// The name of a trust domain, such as `example.org`. Always lower case.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TrustDomain(Arc<str>);

impl TrustDomain {
    /// The bare name, without a scheme.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TrustDomain {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        if name.is_empty() {
            return Err(ParseError::EmptyTrustDomain);
        }
        if name.len() > MAX_BYTES {
            return Err(ParseError::TooLong(MAX_BYTES));
        }
        match text::forbidden_character(name) {
            Some(found) => Err(ParseError::TrustDomainCharacter(found)),
            None => Ok(Self(name.to_ascii_lowercase().into())),
        }
    }
}

text::shown_as_text!(TrustDomain);
