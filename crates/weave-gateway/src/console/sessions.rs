//! Who is signed in. Tokens are kept in memory only, so a restart signs everyone out.

use std::{net::IpAddr, sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::sync::Mutex;
use weave_id::SpiffeId;

use crate::{
    Error,
    oauth::{Tokens, random_text},
    token::{Issuer, Person, Refusal, Verifier, fingerprint},
};

/// About 20,000 sessions with tokens of the usual size. The one that was used longest ago goes first.
const MAX_BYTES: u64 = 64 << 20;
const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// A token with less time left than this is refreshed, so that it does not expire on its way.
const MARGIN: Duration = Duration::from_secs(10);

pub(super) struct Sessions {
    verifier: Arc<Verifier>,
    /// By the fingerprint of the cookie.
    open: Cache<[u8; 32], Arc<Session>>,
}

pub(super) struct Session {
    pub(super) issuer: Arc<Issuer>,
    pub(super) person: SpiffeId,
    /// Locked during a refresh, since a refresh token may work only once.
    pub(super) tokens: Mutex<Tokens>,
    bytes: u32,
}

impl Sessions {
    pub(super) fn new(verifier: Arc<Verifier>) -> Self {
        let open = Cache::builder()
            .max_capacity(MAX_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(LIFETIME)
            .weigher(|_, session: &Arc<Session>| session.bytes);
        Self { verifier, open: open.build() }
    }

    /// Gives the new session's cookie.
    pub(super) fn open(
        &self,
        issuer: Arc<Issuer>,
        person: SpiffeId,
        tokens: Tokens,
    ) -> Result<String, Error> {
        let cookie = random_text()?;
        let bytes = 512 + tokens.access_token.len() + tokens.refresh_token.as_ref().map_or(0, String::len);
        let session = Session {
            issuer,
            person,
            tokens: Mutex::new(tokens),
            bytes: bytes.try_into().unwrap_or(u32::MAX),
        };
        self.open.insert(fingerprint(&cookie), session.into());
        Ok(cookie)
    }

    pub(super) fn close(&self, cookie: Option<&str>) -> Option<Arc<Session>> {
        self.open.remove(&fingerprint(cookie?))
    }

    /// Their access token is checked as any other is, so the issuer has its say on groups at each refresh.
    pub(super) async fn person(&self, cookie: Option<&str>, source: IpAddr) -> Result<Person, Refusal> {
        let session =
            cookie.and_then(|cookie| self.open.get(&fingerprint(cookie))).ok_or(Refusal::Missing)?;
        let verifier = self.verifier.clone();
        // Spawned, so that a browser which hangs up loses no new refresh token.
        let checking = tokio::spawn(async move { session.person(&verifier, source).await });
        let person = checking.await.unwrap_or(Err(Refusal::Missing));
        if matches!(person, Err(Refusal::Invalid(_))) {
            self.close(cookie);
        }
        person
    }
}

impl Session {
    async fn person(&self, verifier: &Verifier, source: IpAddr) -> Result<Person, Refusal> {
        let mut tokens = self.tokens.lock().await;
        let current = verifier.verify(&tokens.access_token, source).await;
        let is_due = match &current {
            Ok(person) => person.expires_at.remaining() < MARGIN,
            Err(refusal) => matches!(refusal, Refusal::Invalid(_)),
        };
        let Some(refresh_token) = tokens.refresh_token.clone().filter(|_| is_due) else { return current };
        match async { self.issuer.client().await?.refresh(&refresh_token).await }.await {
            Ok(new) => *tokens = Tokens { refresh_token: new.refresh_token.or(Some(refresh_token)), ..new },
            Err(error) if error.is_refusal() => {
                return Err(Refusal::Invalid("the issuer has ended the sign-in"));
            }
            Err(_) => return current.or(Err(Refusal::IssuerAway)),
        }
        verifier.verify(&tokens.access_token, source).await
    }
}
