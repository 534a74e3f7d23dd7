use std::{str::FromStr, sync::Arc};

use crate::{
    ParseError, TrustDomain,
    text::{self, SCHEME},
};

/// A SPIFFE ID in canonical form. Cheap to clone.
///
/// An ID is only a name. Holding one proves nothing about a peer.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpiffeId {
    text: Arc<str>,
    trust_domain: TrustDomain,
}

impl SpiffeId {
    /// The ID of an agent under the default [`IdTemplate`](crate::IdTemplate): `spiffe://DOMAIN/agent/NAME`.
    pub fn agent(trust_domain: &TrustDomain, name: &str) -> Result<Self, ParseError> {
        text::check_segment(name)?;
        format!("{SCHEME}{trust_domain}/agent/{name}").parse()
    }

    /// The whole ID.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The domain whose bundle vouches for this ID.
    pub fn trust_domain(&self) -> &TrustDomain {
        &self.trust_domain
    }

    /// The path with its leading slash; empty for the ID of a trust domain itself.
    pub fn path(&self) -> &str {
        &self.text[SCHEME.len() + self.trust_domain.as_str().len()..]
    }

    /// `NAME`, if the path is exactly `/agent/NAME`.
    pub fn agent_name(&self) -> Option<&str> {
        self.path().strip_prefix("/agent/").filter(|name| !name.contains('/'))
    }
}

impl FromStr for SpiffeId {
    type Err = ParseError;

    fn from_str(id: &str) -> Result<Self, ParseError> {
        let (trust_domain, path) = text::split(id)?;
        let trust_domain: TrustDomain = trust_domain.parse()?;
        text::segments(path).try_for_each(text::check_segment)?;
        Ok(Self { text: [SCHEME, trust_domain.as_str(), path].concat().into(), trust_domain })
    }
}

text::shown_as_text!(SpiffeId);
