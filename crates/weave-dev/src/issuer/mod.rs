//! An OpenID Connect issuer with one password for all its people.

mod authorize;
mod device;
mod exchange;
mod expiring;
mod message;
mod page;
mod routes;
mod state;
mod token;

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use serde_json::Value;
use weave_transport::{LocalLimits, LocalListener, LocalServer};

pub use self::state::DevPerson;
use self::state::{SignedIn, State};
use crate::ca::JwtKey;

const LIMITS: LocalLimits =
    LocalLimits { max_connections: 128, connection_lifetime: Some(Duration::from_secs(5 * 60)) };

/// An OpenID Connect issuer on loopback, with one random password for all its people. Not for production.
///
/// It has discovery, the authorization code flow with PKCE, the device flow, refresh tokens that work once,
/// revocation and [token exchange](Self::exchange_secret). A `login_hint` and a `password` sign that person in without a page, both in an
/// authorization request and at a device's `verification_uri_complete`. Dropping it stops it.
///
/// ```
/// use weave_dev::{DevIssuer, DevPerson};
///
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let issuer = DevIssuer::start([DevPerson::new("alice", &["finance"])]).await?;
/// assert_eq!(issuer.claims("alice")["groups"][0], "finance");
/// let authorization = format!("Bearer {}", issuer.token("alice"));
/// # Ok(()) }
/// ```
pub struct DevIssuer {
    state: Arc<State>,
    _server: LocalServer,
}

impl DevIssuer {
    /// The `aud` of its access tokens.
    pub const AUDIENCE: &str = state::AUDIENCE;
    /// The client that signs people in, which has no secret.
    pub const CLIENT_ID: &str = state::CLIENT_ID;

    /// Starts serving on a free port of 127.0.0.1.
    pub async fn start(people: impl IntoIterator<Item = DevPerson>) -> io::Result<Self> {
        Self::bind((Ipv4Addr::LOCALHOST, 0).into(), people).await
    }

    /// Starts serving on `address`. Any but a loopback address is an error.
    pub async fn bind(address: SocketAddr, people: impl IntoIterator<Item = DevPerson>) -> io::Result<Self> {
        let people = people.into_iter().collect();
        let listener = LocalListener::bind(address).await?;
        let address = listener.local_addr().unwrap_or(address);
        let state = Arc::new(State::new(address, people).map_err(io::Error::other)?);
        let served = state.clone();
        let server = listener.serve(LIMITS, move |request| routes::answer(served.clone(), request));
        Ok(Self { state, _server: server })
    }

    /// Its issuer identifier, such as `http://127.0.0.1:4000`.
    pub fn url(&self) -> &str {
        &self.state.url
    }

    /// What its page asks for. Whoever has it can sign in as any of its people.
    pub fn password(&self) -> String {
        self.state.password.lock().clone()
    }

    /// Replaces the random password.
    pub fn set_password(&self, password: &str) {
        password.clone_into(&mut self.state.password.lock());
    }

    /// An access token for `name`, who has just signed in. One who is not among its people has no groups.
    pub fn token(&self, name: &str) -> String {
        self.sign(state::ACCESS_TOKEN_TYPE, &self.claims(name))
    }

    /// The claims of a [`token`](Self::token), for a test to change and [`sign`](Self::sign).
    pub fn claims(&self, name: &str) -> Value {
        let person = self.state.person(name).cloned().unwrap_or_else(|| DevPerson::new(name, &[]));
        self.state.access_claims(&SignedIn::now(person))
    }

    /// Signs any claims with the current key. An access token's `typ` is `at+jwt`.
    ///
    /// # Panics
    ///
    /// If the system gives no random bytes.
    #[expect(clippy::expect_used, reason = "a test has no use for this error")]
    pub fn sign(&self, typ: &str, claims: &Value) -> String {
        self.state.key.lock().sign_claims(typ, claims).expect("a fresh key signs any JSON")
    }

    /// Signs with a new key from now on, and publishes only that one.
    ///
    /// # Panics
    ///
    /// If the system gives no random bytes.
    #[expect(clippy::expect_used, reason = "a test has no use for this error")]
    pub fn rotate_key(&self) {
        *self.state.key.lock() = JwtKey::generate().expect("a key was made before");
    }

    /// While it is away, it answers every request with 503.
    pub fn set_away(&self, away: bool) {
        self.state.away.store(away, Ordering::Relaxed);
    }

    /// How often it has handed out its keys.
    pub fn key_fetches(&self) -> usize {
        self.state.key_fetches.load(Ordering::Relaxed)
    }

    /// The secret of the client [`AUDIENCE`](Self::AUDIENCE), which may exchange a person's token for one with any
    /// `audience`, `resource` and `scope`.
    pub fn exchange_secret(&self) -> &str {
        &self.state.exchange_secret
    }

    /// How many tokens it has exchanged.
    pub fn exchanges(&self) -> usize {
        self.state.exchanges.load(Ordering::Relaxed)
    }

    /// The claims of `token`, if the current key has signed it for `audience` and it has not expired.
    pub fn verify(&self, token: &str, audience: &str) -> Option<Value> {
        self.state.key.lock().verify(token, audience)
    }

    /// How long new access and ID tokens live, in whole seconds. The default is ten minutes.
    pub fn set_token_lifetime(&self, lifetime: Duration) {
        self.state.token_seconds.store(lifetime.as_secs().try_into().unwrap_or(u32::MAX), Ordering::Relaxed);
    }
}

impl fmt::Debug for DevIssuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevIssuer").field("url", &self.url()).finish_non_exhaustive()
    }
}
