//! Seals a token with AES-256-GCM.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Salt},
};
use weave_guard::SecretSource;

const MIN_CHARACTERS: usize = 32;
const PURPOSE: &[u8] = b"weave-gateway: people's tokens, version 1";

pub(crate) struct SealingKey(RandomizedNonceKey);

impl SealingKey {
    /// The key is derived, so the secret may be in any encoding.
    pub(crate) fn read(source: &SecretSource) -> Result<Self, String> {
        let secret = source.read().map_err(|problem| format!("cannot be had: {problem}"))?;
        if secret.len() < MIN_CHARACTERS {
            return Err(format!(
                "must have {MIN_CHARACTERS} or more random characters, as `openssl rand -base64 32` gives"
            ));
        }
        let derive = || {
            let mut key = [0; 32];
            let extracted = Salt::new(HKDF_SHA256, &[]).extract(secret.as_bytes());
            extracted.expand(&[PURPOSE], &AES_256_GCM)?.fill(&mut key)?;
            RandomizedNonceKey::new(&AES_256_GCM, &key)
        };
        derive().map(Self).map_err(|Unspecified| "gives no key".into())
    }

    /// The result opens only with the same `context`.
    pub(super) fn seal(&self, token: &str, context: &str) -> Result<Vec<u8>, Unspecified> {
        let mut sealed = token.as_bytes().to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::from(context), &mut sealed)?;
        Ok([nonce.as_ref().as_slice(), &sealed].concat())
    }

    pub(super) fn open(&self, sealed: &[u8], context: &str) -> Option<String> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut sealed = sealed.to_vec();
        let token = self.0.open_in_place(Nonce::from(nonce), Aad::from(context), &mut sealed).ok()?;
        str::from_utf8(token).ok().map(Into::into)
    }
}
