use std::{fmt, time::SystemTime};

use weave_id::SpiffeId;
use zeroize::Zeroizing;

/// A JWT-SVID of this workload. It is a bearer token: whoever sees it can replay it until it expires.
#[derive(Clone)]
pub struct JwtSvid {
    id: SpiffeId,
    token: Zeroizing<String>,
    expires_at: SystemTime,
}

/// What a provider found in a valid JWT-SVID.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifiedJwt {
    id: SpiffeId,
    audiences: Vec<String>,
    expires_at: SystemTime,
}

impl JwtSvid {
    /// For providers: a token with its `sub` and `exp`.
    pub fn new(id: SpiffeId, token: impl Into<String>, expires_at: SystemTime) -> Self {
        Self { id, token: Zeroizing::new(token.into()), expires_at }
    }

    /// The subject.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// The compact JWS. Keep it out of logs.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// When the token expires.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }
}

impl fmt::Debug for JwtSvid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JwtSvid")
            .field("id", &self.id)
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

impl VerifiedJwt {
    /// For providers: the `sub`, `aud` and `exp` of a token whose signature they have checked.
    pub fn new(id: SpiffeId, audiences: Vec<String>, expires_at: SystemTime) -> Self {
        Self { id, audiences, expires_at }
    }

    /// The subject.
    pub fn id(&self) -> &SpiffeId {
        &self.id
    }

    /// Everyone the token is meant for. Each of them could replay it to the others.
    pub fn audiences(&self) -> &[String] {
        &self.audiences
    }

    /// When the token expires.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }
}
