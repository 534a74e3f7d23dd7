//! An issuer's public keys.

use std::sync::Arc;

use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;

const MAX_KEYS: usize = 100;
/// How many keys one token is tried against, if it does not name just one.
const MAX_TRIES: usize = 4;

#[derive(Deserialize)]
pub(super) struct Published {
    keys: Vec<Value>,
}

#[derive(Default)]
pub(super) struct Keys(Vec<Arc<Key>>);

pub(super) struct Key {
    published: Value,
    public: DecodingKey,
}

impl Keys {
    /// The keys of a new set that can check a signature. One that stays is the same [`Arc`].
    pub(super) fn followed_by(&self, set: Published) -> Self {
        let key = |published: Value| match self.0.iter().find(|key| key.published == published) {
            Some(known) => Some(known.clone()),
            None => Key::read(published).map(Arc::new),
        };
        Self(set.keys.into_iter().filter_map(key).take(MAX_KEYS).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether a key has that ID. With none, any key may be meant.
    pub(super) fn has(&self, id: Option<&str>) -> bool {
        self.named(id).next().is_some()
    }

    /// The key that has signed.
    pub(super) fn signer(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
        signed: &str,
        signature: &str,
    ) -> Option<Arc<Key>> {
        let has_signed = |key: &&Arc<Key>| {
            jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key.public, algorithm)
                .unwrap_or(false)
        };
        self.named(id).filter(|key| key.is_for(algorithm)).take(MAX_TRIES).find(has_signed).cloned()
    }

    fn named(&self, id: Option<&str>) -> impl Iterator<Item = &Arc<Key>> {
        self.0.iter().filter(move |key| id.is_none_or(|id| key.published["kid"] == id))
    }
}

impl Key {
    fn read(published: Value) -> Option<Self> {
        let public = DecodingKey::from_jwk(&Jwk::deserialize(&published).ok()?).ok()?;
        let signs = published.get("use").is_none_or(|purpose| purpose == "sig");
        (signs && public.family() != AlgorithmFamily::Hmac).then_some(Self { published, public })
    }

    fn is_for(&self, algorithm: Algorithm) -> bool {
        let is_stated =
            |stated: &Value| stated.as_str().and_then(|name| name.parse().ok()) == Some(algorithm);
        self.public.family() == algorithm.family() && self.published.get("alg").is_none_or(is_stated)
    }
}
