//! From an access token to the person whom it stands for.

mod claims;
mod issuer;
mod keys;
mod throttle;

use std::{
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::Algorithm;
use moka::{policy::EvictionPolicy, sync::Cache};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weave_a2a::Timestamp;
use weave_id::User;

pub(crate) use self::issuer::Issuer;
use self::{claims::Claims, keys::Key, throttle::Throttle};
use crate::{Error, IssuerSettings, vault::Vault};

pub(crate) const MAX_TOKEN_BYTES: usize = 16 << 10;
/// About 30,000 tokens of people with a few groups. One that is forgotten is checked again.
const REMEMBERED_BYTES: u64 = 32 << 20;
const REMEMBERED_FOR: Duration = Duration::from_secs(15 * 60);

/// Someone whose token has passed.
#[derive(Debug, Clone)]
pub(crate) struct Person {
    pub(crate) user: User,
    pub(crate) expires_at: Timestamp,
    /// Whether the token has a claim that only a person's would. One with none may be a program's, from an issuer
    /// whose marks we do not know.
    pub(crate) shows_sign_in: bool,
}

/// Why a token has not.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Refusal {
    Missing,
    /// The reason is ours, and never quotes the token.
    Invalid(&'static str),
    /// Its key is unknown, and the issuer cannot be asked.
    IssuerAway,
    RateLimited,
}

pub(crate) struct Verifier {
    issuers: Vec<Arc<Issuer>>,
    throttle: Throttle,
    /// By the token's digest.
    passed: Cache<[u8; 32], Passed>,
    /// Takes the tokens that pass, of the issuers that have an exchange.
    pub(crate) vault: Option<Arc<Vault>>,
}

#[derive(Clone)]
struct Passed {
    person: Person,
    /// Gone once the issuer has withdrawn it.
    key: Weak<Key>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<IgnoredAny>,
}

impl Verifier {
    pub(crate) fn new(issuers: &[IssuerSettings]) -> Result<Self, Error> {
        let passed = Cache::builder()
            .max_capacity(REMEMBERED_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(REMEMBERED_FOR)
            .weigher(|_, passed: &Passed| weight(&passed.person.user));
        let issuers = issuers.iter().map(|settings| Issuer::new(settings.clone()).map(Arc::new));
        Ok(Self {
            issuers: issuers.collect::<Result<_, _>>()?,
            throttle: Throttle::new(),
            passed: passed.build(),
            vault: None,
        })
    }

    pub(crate) fn issuers(&self) -> &[Arc<Issuer>] {
        &self.issuers
    }

    /// `source` is where the request came from.
    pub(crate) async fn verify(&self, token: &str, source: IpAddr) -> Result<Person, Refusal> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::Invalid("the token is over 16 KiB"));
        }
        let name = fingerprint(token);
        let person = match self.passed.get(&name).filter(|passed| passed.key.strong_count() > 0) {
            Some(passed) => passed.person,
            None => {
                let passed = Box::pin(self.check(token, source)).await?;
                self.passed.insert(name, passed.clone());
                passed.person
            }
        };
        claims::check_unexpired(person.expires_at)?;
        let is_exchanged =
            |issuer: &IssuerSettings| issuer.exchange.is_some() && issuer.name == person.user.issuer();
        if let Some(vault) = &self.vault
            && self.issuers.iter().any(|issuer| is_exchanged(issuer.settings()))
        {
            vault.keep(name, token, &person.user, person.expires_at).await;
        }
        Ok(person)
    }

    /// The claims come first, so that a token which cannot pass costs neither a fetch nor a signature check.
    async fn check(&self, token: &str, source: IpAddr) -> Result<Passed, Refusal> {
        let (signed, signature) = token.rsplit_once('.').ok_or(NO_JWT)?;
        let (header, claims) = signed.split_once('.').ok_or(NO_JWT)?;
        let (header, claims): (Header, Claims) = (decode(header)?, decode(claims)?);
        let issuer = (self.issuers.iter())
            .find(|issuer| claims.text("iss").is_some_and(|named| issuer.settings().is_called(named)))
            .ok_or(Refusal::Invalid("the token is of an issuer that this gateway does not list"))?;
        let algorithm = (header.alg.parse::<Algorithm>().ok())
            .filter(|algorithm| issuer.allows(*algorithm))
            .ok_or(Refusal::Invalid("the token's algorithm is not allowed"))?;
        if header.crit.is_some() {
            return Err(Refusal::Invalid("the token needs an extension that this gateway lacks"));
        }
        let person = claims.person(header.typ.as_deref(), issuer.settings())?;

        let id = header.kid.as_deref();
        let signer = || {
            let keys = issuer.keys();
            self.throttle.admit(source)?;
            Ok(keys.signer(id, algorithm, signed, signature))
        };
        let mut key = if issuer.keys().has(id) { signer()? } else { None };
        // The key may be new. A token that names none shows that only by fitting no old one.
        if key.is_none() && (id.is_none() || !issuer.keys().has(id)) {
            issuer.refetch(!self.throttle.is_suspect(source)).await;
            if !issuer.keys().has(id) {
                return Err(self.unknown_key(issuer, source));
            }
            key = signer()?;
        }
        let Some(key) = key else {
            self.throttle.count_forgery(source);
            return Err(Refusal::Invalid("the token's signature is wrong"));
        };
        Ok(Passed { person, key: Arc::downgrade(&key) })
    }

    fn unknown_key(&self, issuer: &Issuer, source: IpAddr) -> Refusal {
        if issuer.is_away() {
            return Refusal::IssuerAway;
        }
        self.throttle.suspect(source);
        Refusal::Invalid("the token's key is not one of the issuer's")
    }
}

const NO_JWT: Refusal = Refusal::Invalid("the token is not a signed JWT");

/// Stands for a secret in a map, whose lookups take no constant time.
pub(crate) fn fingerprint(secret: &str) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes.copy_from_slice(digest(&SHA256, secret.as_bytes()).as_ref());
    bytes
}

/// The `aud` of a token, or `None` if it is no JWT that this gateway could read.
pub(crate) fn unverified_audiences(token: &str) -> Option<Vec<String>> {
    let claims: Claims = decode(token.split('.').nth(1)?).ok()?;
    Some(claims.audiences().into_iter().map(Into::into).collect())
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, Refusal> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| NO_JWT)?;
    serde_json::from_slice(&json).map_err(|_| NO_JWT)
}

/// Roughly the bytes that an entry holds.
fn weight(user: &User) -> u32 {
    let texts = user.groups().iter().map(String::as_str).chain(user.email()).chain(user.name());
    let texts = texts.chain([user.subject(), user.id().as_str()]);
    (640 + texts.map(|text| 48 + text.len()).sum::<usize>()).try_into().unwrap_or(u32::MAX)
}
