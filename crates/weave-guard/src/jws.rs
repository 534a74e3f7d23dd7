//! Compact JWS made with an SVID, which carries its certificates and so needs no key service.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weave_identity::{Identity, IdentityError, Svid, VerifiedPeer};

const MAX_TOKEN_BYTES: usize = 16 << 10;

/// Unknown members are refused, since one such as `crit` could change what the rest mean.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    typ: String,
    x5c: Vec<String>,
}

/// Why a token is not accepted. The text is fit for its sender.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JwsError {
    /// It is too long.
    #[error("is over {MAX_TOKEN_BYTES} bytes")]
    Oversized,
    /// It is no compact JWS.
    #[error("is malformed")]
    Malformed,
    /// Its `typ` is another.
    #[error("is a token of another type")]
    OtherType,
    /// Its certificates do not verify.
    #[error("is signed by a certificate that is not trusted")]
    Untrusted,
    /// Its signature does not fit.
    #[error("has a wrong signature")]
    Forged,
}

/// A token of the right form and type, whose signature is yet to be checked.
pub(crate) struct UnverifiedJws<'a, T> {
    pub(crate) claims: T,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) algorithm: String,
    pub(crate) signed: &'a str,
    pub(crate) signature: &'a str,
}

impl<'a, T: DeserializeOwned> UnverifiedJws<'a, T> {
    pub(crate) fn of(typ: &str, token: &'a str) -> Result<Self, JwsError> {
        let claims = peek(token)?;
        let (signed, signature) = token
            .rsplit_once('.')
            .filter(|(signed, _)| signed.matches('.').count() == 1)
            .ok_or(JwsError::Malformed)?;
        let header: Header = decode(signed.split('.').next())?;
        if header.typ != typ {
            return Err(JwsError::OtherType);
        }
        let chain = header.x5c.iter().map(|certificate| STANDARD.decode(certificate).map(Into::into));
        let chain = chain.collect::<Result<Vec<_>, _>>().map_err(|_| JwsError::Malformed)?;
        Ok(Self { claims, chain, algorithm: header.alg, signed, signature })
    }

    /// Who signed it, and what they claim. The certificates of `sender` are not verified again: its handshake did
    /// that, and its connection lasts only while they hold.
    pub(crate) fn verify(
        self,
        identity: &Identity,
        sender: Option<&VerifiedPeer>,
    ) -> Result<(VerifiedPeer, T), JwsError> {
        let signer = match sender.filter(|sender| sender.chain() == self.chain) {
            Some(sender) => sender.clone(),
            None => identity.verify(&self.chain).map_err(|_| JwsError::Untrusted)?,
        };
        signer
            .verify_jws(&self.algorithm, self.signed.as_bytes(), self.signature)
            .map_err(|_| JwsError::Forged)?;
        Ok((signer, self.claims))
    }
}

/// Signs `claims`. `typ` keeps a token made for one purpose from serving another.
pub fn sign(svid: &Svid, typ: &str, claims: &impl Serialize) -> Result<String, IdentityError> {
    let x5c = svid.chain().iter().map(|certificate| STANDARD.encode(certificate)).collect();
    let header = Header { alg: svid.jws_algorithm().into(), typ: typ.into(), x5c };
    let signed = format!("{}.{}", encode(&header)?, encode(claims)?);
    Ok(format!("{signed}.{}", svid.sign_jws(signed.as_bytes())?))
}

/// The claims, which nobody has vouched for yet.
pub(crate) fn peek<T: DeserializeOwned>(token: &str) -> Result<T, JwsError> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(JwsError::Oversized);
    }
    decode(token.split('.').nth(1))
}

/// Who signed the token, by the bundles as they are now, and what they claim.
pub fn verify<T: DeserializeOwned>(
    identity: &Identity,
    typ: &str,
    token: &str,
) -> Result<(VerifiedPeer, T), JwsError> {
    UnverifiedJws::of(typ, token)?.verify(identity, None)
}

/// SHA-256 in base64url.
pub fn digest(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

pub(crate) fn unix_seconds(moment: std::time::SystemTime) -> i64 {
    moment
        .duration_since(std::time::UNIX_EPOCH)
        .map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}

fn encode(part: &impl Serialize) -> Result<String, IdentityError> {
    serde_json::to_vec(part).map(|json| URL_SAFE_NO_PAD.encode(json)).map_err(|_| IdentityError::Signing)
}

fn decode<T: DeserializeOwned>(part: Option<&str>) -> Result<T, JwsError> {
    let json = part.and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(JwsError::Malformed)
}
