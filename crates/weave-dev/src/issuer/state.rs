//! What the issuer knows: its people, its key, and the grants that it has handed out.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering},
    time::Duration,
};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{expiring::Expiring, message::Parameters};
use crate::{DevError, ca::JwtKey};

pub(super) const AUDIENCE: &str = "weave";
pub(super) const CLIENT_ID: &str = "weave-dev";
pub(super) const ACCESS_TOKEN_TYPE: &str = "at+jwt";
pub(super) const DEVICE_CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const CODE_LIFETIME: Duration = Duration::from_secs(60);
const REFRESH_TOKEN_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const DEFAULT_TOKEN_SECONDS: u32 = 10 * 60;

/// Somebody who can sign in at a [`DevIssuer`](crate::DevIssuer).
#[derive(Debug, Clone)]
pub struct DevPerson {
    pub(super) name: String,
    pub(super) groups: Vec<String>,
}

impl DevPerson {
    /// The name is also the subject of their tokens, and their email address is `NAME@example.org`.
    pub fn new(name: impl Into<String>, groups: &[&str]) -> Self {
        Self { name: name.into(), groups: groups.iter().map(ToString::to_string).collect() }
    }
}

/// A person, and when they were picked. A refresh keeps that time.
#[derive(Clone)]
pub(super) struct SignedIn {
    person: DevPerson,
    auth_time: i64,
}

impl SignedIn {
    pub(super) fn now(person: DevPerson) -> Self {
        Self { person, auth_time: now() }
    }
}

/// What an authorization code stands for.
pub(super) struct Code {
    pub(super) signed_in: SignedIn,
    pub(super) redirect_uri: String,
    pub(super) challenge: String,
    pub(super) nonce: Option<String>,
}

/// What a device code stands for.
pub(super) struct Device {
    pub(super) user_code: String,
    pub(super) outcome: Outcome,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Pending,
    Refused,
    Granted(SignedIn),
}

pub(super) struct State {
    pub(super) address: SocketAddr,
    pub(super) url: String,
    pub(super) people: Vec<DevPerson>,
    pub(super) password: Mutex<String>,
    pub(super) key: Mutex<JwtKey>,
    pub(super) away: AtomicBool,
    pub(super) key_fetches: AtomicUsize,
    pub(super) exchange_secret: String,
    pub(super) exchanges: AtomicUsize,
    pub(super) token_seconds: AtomicU32,
    pub(super) codes: Expiring<Code>,
    pub(super) devices: Expiring<Device>,
    pub(super) refresh_tokens: Expiring<SignedIn>,
}

impl State {
    pub(super) fn new(address: SocketAddr, people: Vec<DevPerson>) -> Result<Self, DevError> {
        Ok(Self {
            address,
            url: format!("http://{address}"),
            people,
            password: Mutex::new(letters::<20>()),
            key: Mutex::new(JwtKey::generate()?),
            away: AtomicBool::new(false),
            key_fetches: AtomicUsize::new(0),
            exchange_secret: secret(),
            exchanges: AtomicUsize::new(0),
            token_seconds: AtomicU32::new(DEFAULT_TOKEN_SECONDS),
            codes: Expiring::new(CODE_LIFETIME),
            devices: Expiring::new(DEVICE_CODE_LIFETIME),
            refresh_tokens: Expiring::new(REFRESH_TOKEN_LIFETIME),
        })
    }

    pub(super) fn person(&self, name: &str) -> Option<&DevPerson> {
        self.people.iter().find(|person| person.name == name)
    }

    /// Whom a sign-in names, if it has the password. Every user of the machine can reach the issuer.
    pub(super) fn person_in(&self, request: &Parameters) -> Option<&DevPerson> {
        let password = request.get("password")?.trim();
        verify_slices_are_equal(password.as_bytes(), self.password.lock().as_bytes()).ok()?;
        self.person(request.get("login_hint")?)
    }

    pub(super) fn access_claims(&self, signed_in: &SignedIn) -> Value {
        let mut claims = self.claims(signed_in, AUDIENCE);
        claims["client_id"] = CLIENT_ID.into();
        claims["jti"] = secret().into();
        claims["scope"] = "openid profile email".into();
        claims
    }

    pub(super) fn id_claims(&self, signed_in: &SignedIn, nonce: Option<String>) -> Value {
        let mut claims = self.claims(signed_in, CLIENT_ID);
        if let Some(nonce) = nonce {
            claims["nonce"] = nonce.into();
        }
        claims
    }

    fn claims(&self, SignedIn { person, auth_time }: &SignedIn, audience: &str) -> Value {
        let now = now();
        json!({
            "iss": self.url,
            "sub": person.name,
            "aud": audience,
            "iat": now,
            "nbf": now,
            "exp": now + i64::from(self.token_seconds.load(Ordering::Relaxed)),
            "auth_time": auth_time,
            "groups": person.groups,
            "email": format!("{}@example.org", person.name),
            "name": person.name,
        })
    }
}

/// Text that nobody can guess.
pub(super) fn secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

/// Text to read or type, with four random bits in each letter. Without vowels, it spells no word.
pub(super) fn letters<const N: usize>() -> String {
    const LETTERS: &[u8; 16] = b"BCDFGHJKLMNPQRST";
    random::<N>().iter().map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()])).collect()
}

#[expect(clippy::expect_used, reason = "AWS-LC aborts rather than return an error")]
fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

pub(super) fn now() -> i64 {
    OffsetDateTime::now_utc().unix_timestamp()
}
