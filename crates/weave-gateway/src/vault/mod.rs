//! People's access tokens, sealed in the gateway's store until they expire.
//!
//! A record holds the longest-lived token of one sign-in. A chain lasts no longer than the token that began it, so a
//! chain that verifies finds a token, unless that was deleted on purpose.

mod key;

use std::{collections::HashMap, sync::Arc, time::Duration};

use moka::sync::Cache;
use parking_lot::Mutex;
use serde_json::json;
use weave_a2a::{Error, Timestamp};
use weave_guard::{SecretSource, jws};
use weave_id::{SpiffeId, User};
use weave_tasks::{
    Records,
    records::{Change, Record},
};

pub(crate) use self::key::SealingKey;

const MAX_SIGN_INS: usize = 16;
/// After this the store is read again for a token that is in use, since another replica may have deleted it.
const ASSUMED_KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_ASSUMED: u64 = 100_000;
/// A person's call waits no longer for a store that is away.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Vault {
    gateway: SpiffeId,
    records: Arc<dyn Records>,
    key: SecretSource,
    /// By the token's digest.
    lately_kept: Cache<[u8; 32], ()>,
    /// When each record that we wrote expires. A store in memory would keep it until it needs the room.
    written: Mutex<HashMap<String, Timestamp>>,
}

/// A person's access token.
pub(crate) struct Kept {
    pub(crate) token: String,
    pub(crate) expires_at: Timestamp,
}

impl Vault {
    pub(crate) fn new(gateway: SpiffeId, records: Arc<dyn Records>, key: SecretSource) -> Self {
        let lately_kept = Cache::builder().max_capacity(MAX_ASSUMED).time_to_live(ASSUMED_KEPT_FOR).build();
        Self { gateway, records, key, lately_kept, written: Mutex::default() }
    }

    /// A failure is only logged, since most calls need no token. One that does waits for the person.
    pub(crate) async fn keep(&self, fingerprint: [u8; 32], token: &str, user: &User, expires_at: Timestamp) {
        if self.lately_kept.contains_key(&fingerprint) {
            return;
        }
        let storing = tokio::time::timeout(STORE_TIMEOUT, Box::pin(self.store(token, user, expires_at)));
        if let Err(error) = storing.await.map_err(Error::internal).flatten() {
            tracing::warn!(error = &error as &dyn std::error::Error, "a person's token cannot be kept");
        }
        self.lately_kept.insert(fingerprint, ());
    }

    /// The token of the sign-in that `user` describes.
    pub(crate) async fn token_of(&self, user: &User) -> Result<Option<Kept>, Error> {
        let name = self.name_of(user);
        let Some(value) = self.records.get(&name).await? else { return Ok(None) };
        let kept = open(&self.key()?, &name, &value);
        if kept.is_none() {
            tracing::warn!("a person's token does not open; every replica must have the same sealing key");
        }
        Ok(kept)
    }

    /// Deletes the tokens of all the person's sign-ins.
    pub(crate) async fn forget(&self, person: &SpiffeId) -> Result<(), Error> {
        self.keep_at_most(0, person).await?;
        self.lately_kept.invalidate_all();
        Ok(())
    }

    /// Deletes what we have written, as it expires. A store on disk does that by itself for a gateway that has stopped.
    pub(crate) async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let now = Timestamp::now();
            let expired = Vec::from_iter(self.written.lock().extract_if(|_, expires_at| *expires_at <= now));
            for (name, _) in expired {
                // An expired record counts as absent, so this spares one that has taken its place.
                self.records.swap(&name, None, None).await.ok();
            }
        }
    }

    async fn store(&self, token: &str, user: &User, expires_at: Timestamp) -> Result<(), Error> {
        let (key, name) = (self.key()?, self.name_of(user));
        let storing = self.records.update(&name, |old| {
            if old.and_then(|old| open(&key, &name, old)).is_some_and(|old| old.expires_at >= expires_at) {
                return Ok::<_, Error>((Change::Keep, false));
            }
            let sealed = key.seal(token, &context(&name, expires_at)).map_err(Error::internal)?;
            let value = [expires_at.unix_millis().to_be_bytes().as_slice(), &sealed].concat();
            Ok((Change::Put(Record::new(value, Some(expires_at))), true))
        });
        if storing.await? {
            self.written.lock().insert(name, expires_at);
            self.keep_at_most(MAX_SIGN_INS, user.id()).await?;
        }
        Ok(())
    }

    /// Those that expire first go first.
    async fn keep_at_most(&self, most: usize, person: &SpiffeId) -> Result<(), Error> {
        loop {
            let mut found = self.records.scan(&self.prefix_of(person), "", 2 * MAX_SIGN_INS).await?;
            let surplus = found.len().saturating_sub(most);
            if surplus == 0 {
                return Ok(());
            }
            found.sort_by_key(|(_, value)| split(value).map(|(expires_at, _)| expires_at));
            for (name, value) in found.into_iter().take(surplus) {
                self.written.lock().remove(&name);
                self.records.swap(&name, Some(value), None).await?;
            }
        }
    }

    /// It is read for each use, so that a new one needs no restart.
    fn key(&self) -> Result<SealingKey, Error> {
        SealingKey::read(&self.key).map_err(|problem| Error::internal(format!("the sealing key {problem}")))
    }

    fn prefix_of(&self, person: &SpiffeId) -> String {
        format!("person-token/{}/", jws::digest(format!("{} {person}", self.gateway).as_bytes()))
    }

    /// With the groups in it, a chain never finds a token that grants other ones.
    fn name_of(&self, user: &User) -> String {
        let sign_in = json!([user.auth_time(), user.groups()]).to_string();
        self.prefix_of(user.id()) + &jws::digest(sign_in.as_bytes())
    }
}

fn open(key: &SealingKey, name: &str, value: &[u8]) -> Option<Kept> {
    let (expires_at, sealed) = split(value)?;
    Some(Kept { token: key.open(sealed, &context(name, expires_at))?, expires_at })
}

fn split(value: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (expiry, sealed) = value.split_first_chunk()?;
    Some((Timestamp::from_unix_millis(i64::from_be_bytes(*expiry)), sealed))
}

/// Whoever can write to the store must not be able to move a token to another person, or make it last.
fn context(name: &str, expires_at: Timestamp) -> String {
    format!("{name} {}", expires_at.unix_millis())
}
