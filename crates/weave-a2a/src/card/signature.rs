//! Detached JWS over a card's canonical JSON (§8.4, RFC 8785). Keys and trust are the caller's business.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{read, strict::NoRepeats, v0_3};
use crate::{AgentCard, BoxError, CardSignature, Error, json::is_default};

const MAX_SIGNATURES: usize = 8;
/// Keeps a card's signature apart from whatever else the same key signs.
const TYPE: &str = "JOSE";

/// A key with a certificate chain, to [sign a card](AgentCard::signed) with.
pub trait CardSigner {
    /// The JWS `alg`.
    fn algorithm(&self) -> &str;
    /// The chain in DER, leaf first.
    fn certificates(&self) -> Vec<&[u8]>;
    /// When the chain expires. No cache keeps the card longer.
    fn expires_at(&self) -> SystemTime;
    /// Signs a JWS signing input, and gives the signature in base64url.
    fn sign(&self, signing_input: &[u8]) -> Result<String, BoxError>;
}

/// A card as it was published, with signatures that are yet to be checked.
#[derive(Debug)]
pub struct SignedCard {
    card: AgentCard,
    /// In base64url: the card as it is and, if it is a merged one, without its 0.3 members.
    payloads: Vec<String>,
}

/// What a signature claims. If it holds and the chain is trusted, the leaf's owner vouches for the whole card.
#[derive(Debug)]
#[non_exhaustive]
pub struct SignatureClaim {
    /// The JWS `alg`.
    pub algorithm: String,
    /// The chain in DER, leaf first.
    pub certificates: Vec<Vec<u8>>,
    /// What was signed.
    pub signing_input: Vec<u8>,
    /// The signature, in base64url.
    pub signature: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
    x5c: Vec<String>,
    exp: Option<u64>,
    /// Marks a signature over the card without its empty values.
    #[serde(skip_serializing_if = "is_default")]
    pruned: bool,
    #[serde(skip_serializing)]
    crit: Option<Value>,
}

impl AgentCard {
    /// The card with `signer`'s signatures in place of any others.
    ///
    /// The Python SDK drops every empty value before it verifies. A card that has one gets a second
    /// signature over that form, marked so that [`SignedCard`] never takes it for the first.
    pub fn signed(mut self, signer: &impl CardSigner) -> Result<Self, Error> {
        self.signatures.clear();
        let whole = json!(self);
        self.signatures.push(sign(&whole, false, signer)?);
        let mut pruned = whole.clone();
        prune(&mut pruned);
        if pruned != whole {
            self.signatures.push(sign(&pruned, true, signer)?);
        }
        Ok(self)
    }

    /// How long a cache may keep the card: `wanted`, or less if a signature says that it expires sooner.
    pub(crate) fn lifetime(&self, wanted: Duration) -> Duration {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let expiries = self.signatures.iter().take(MAX_SIGNATURES).filter_map(|entry| header(entry)?.exp);
        expiries.map(|expiry| Duration::from_secs(expiry).saturating_sub(now)).fold(wanted, Duration::min)
    }
}

impl SignedCard {
    /// Reads a card with up to eight signatures. They must cover every member, known to us or not.
    pub fn read(json: &[u8]) -> Result<Self, Error> {
        let text = read::text(json)?;
        serde_json::from_str::<NoRepeats>(text).map_err(read::not_json)?;
        let mut published: Value = serde_json::from_str(text).map_err(read::not_json)?;
        let card = read::from_value(published.clone())?;
        if card.signatures.len() > MAX_SIGNATURES {
            return Err(Error::invalid_response(format!("the card has over {MAX_SIGNATURES} signatures")));
        }
        published.as_object_mut().and_then(|members| members.remove("signatures"));
        let forms = v0_3::unmerged(&published).into_iter().chain([published]);
        Ok(Self { card, payloads: forms.map(|form| encoded(&form)).collect::<Result<_, _>>()? })
    }

    /// The claims to check, of which one must hold. A signature with no chain, or over less than the
    /// whole card, makes none.
    pub fn claims(&self) -> impl Iterator<Item = SignatureClaim> {
        let pairs =
            self.card.signatures.iter().flat_map(|entry| self.payloads.iter().map(move |p| (entry, p)));
        pairs.filter_map(|(entry, payload)| {
            let header = header(entry).filter(Header::vouches_for_a_whole_card)?;
            Some(SignatureClaim {
                certificates: header
                    .x5c
                    .iter()
                    .map(|der| STANDARD.decode(der).ok())
                    .collect::<Option<_>>()?,
                algorithm: header.alg,
                signing_input: format!("{}.{payload}", entry.protected).into_bytes(),
                signature: entry.signature.clone(),
            })
        })
    }

    /// The card, which proves nothing until one of its [`claims`](Self::claims) has held.
    pub fn into_card(self) -> AgentCard {
        self.card
    }
}

impl Header {
    fn vouches_for_a_whole_card(&self) -> bool {
        self.typ.eq_ignore_ascii_case(TYPE) && !self.pruned && self.crit.is_none() && !self.x5c.is_empty()
    }
}

fn sign(form: &Value, pruned: bool, signer: &impl CardSigner) -> Result<CardSignature, Error> {
    let chain = signer.certificates();
    let leaf = chain.first().ok_or_else(|| Error::internal("the card's signer has no certificate"))?;
    let protected = encoded(&Header {
        alg: signer.algorithm().into(),
        typ: TYPE.into(),
        kid: URL_SAFE_NO_PAD.encode(digest(&SHA256, leaf)),
        x5c: chain.iter().map(|der| STANDARD.encode(der)).collect(),
        exp: Some(signer.expires_at().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()),
        pruned,
        crit: None,
    })?;
    let signature =
        signer.sign(format!("{protected}.{}", encoded(form)?).as_bytes()).map_err(Error::internal)?;
    Ok(CardSignature { protected, signature, ..CardSignature::default() })
}

fn header(entry: &CardSignature) -> Option<Header> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(&entry.protected).ok()?).ok()
}

fn encoded(value: &impl Serialize) -> Result<String, Error> {
    Ok(URL_SAFE_NO_PAD.encode(serde_json_canonicalizer::to_vec(value).map_err(Error::internal)?))
}

/// Drops nulls and empty strings, lists and objects, from the inside out. False if nothing is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(members) => {
            members.retain(|_, member| prune(member));
            !members.is_empty()
        }
        Value::Bool(_) | Value::Number(_) => true,
    }
}
