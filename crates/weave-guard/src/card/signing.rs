//! Cards signed with an SVID, and verified against the trust bundle.

use std::{sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use weave_a2a::{AgentCard, BoxError, CardSigner, SignatureClaim, SignedCard};
use weave_id::SpiffeId;
use weave_identity::{Identity, IdentityError, Svid, VerifyError};

/// Why a card could not be signed, or is not to be believed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CardError {
    /// The bytes are not a card, or not one that can have a signature.
    #[error(transparent)]
    Unreadable(weave_a2a::Error),
    /// No signature both carries a certificate chain and covers the whole card.
    #[error("the card has no signature by an SVID")]
    Unsigned,
    /// The signer's chain does not verify.
    #[error("the card's signer is not trusted: {0}")]
    Untrusted(VerifyError),
    /// A trusted workload signed it, but not the expected one.
    #[error("the card's signer is {found}, not {expected}")]
    #[non_exhaustive]
    WrongSigner {
        /// Whose card it should be.
        expected: SpiffeId,
        /// The ID in the signature's certificate.
        found: SpiffeId,
    },
    /// The signature does not fit.
    #[error("the card's signature is wrong: the card is not what was signed")]
    Altered,
    /// There is no valid SVID to sign with.
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// The key did not sign.
    #[error("cannot sign the card")]
    Signing(#[source] weave_a2a::Error),
}

/// Signs a card with the current SVID. The signature is good until that expires.
pub fn sign_card(card: AgentCard, identity: &Identity) -> Result<AgentCard, CardError> {
    sign(card, &identity.svid()?)
}

/// Reads a card as it was published, if `expected` signed it with an SVID that `identity` trusts now.
pub fn verify_card(json: &[u8], identity: &Identity, expected: &SpiffeId) -> Result<AgentCard, CardError> {
    let signed = SignedCard::read(json).map_err(CardError::Unreadable)?;
    let mut first_problem = None;
    let holds = signed.claims().any(|claim| match check(&claim, identity, expected) {
        Ok(()) => true,
        Err(problem) => {
            first_problem.get_or_insert(problem);
            false
        }
    });
    if holds { Ok(signed.into_card()) } else { Err(first_problem.unwrap_or(CardError::Unsigned)) }
}

/// An agent's own card, signed once for each SVID.
pub struct OwnCard {
    unsigned: Arc<AgentCard>,
    identity: Identity,
    signed: Mutex<Option<(Svid, Arc<AgentCard>)>>,
}

impl OwnCard {
    /// A card that `identity` will sign.
    pub fn new(card: AgentCard, identity: Identity) -> Self {
        Self { unsigned: Arc::new(card), identity, signed: Mutex::default() }
    }

    /// The card with no signature.
    pub fn unsigned(&self) -> &Arc<AgentCard> {
        &self.unsigned
    }

    /// The card, signed with the current SVID.
    pub fn signed(&self) -> Result<Arc<AgentCard>, CardError> {
        let mut signed = self.signed.lock();
        let svid = self.identity.svid()?;
        if let Some((_, card)) = signed.as_ref().filter(|(signer, _)| signer.chain() == svid.chain()) {
            return Ok(card.clone());
        }
        let card = Arc::new(sign(AgentCard::clone(&self.unsigned), &svid)?);
        *signed = Some((svid, card.clone()));
        Ok(card)
    }
}

struct SvidSigner<'a>(&'a Svid);

impl CardSigner for SvidSigner<'_> {
    fn algorithm(&self) -> &str {
        self.0.jws_algorithm()
    }

    fn certificates(&self) -> Vec<&[u8]> {
        self.0.chain().iter().map(AsRef::as_ref).collect()
    }

    fn expires_at(&self) -> SystemTime {
        self.0.expires_at()
    }

    fn sign(&self, signing_input: &[u8]) -> Result<String, BoxError> {
        Ok(self.0.sign_jws(signing_input)?)
    }
}

fn sign(card: AgentCard, svid: &Svid) -> Result<AgentCard, CardError> {
    card.signed(&SvidSigner(svid)).map_err(CardError::Signing)
}

fn check(claim: &SignatureClaim, identity: &Identity, expected: &SpiffeId) -> Result<(), CardError> {
    let chain: Vec<_> = claim.certificates.iter().map(|der| der.as_slice().into()).collect();
    let signer = identity.verify(&chain).map_err(CardError::Untrusted)?;
    if signer.id() != expected {
        return Err(CardError::WrongSigner { expected: expected.clone(), found: signer.id().clone() });
    }
    signer
        .verify_jws(&claim.algorithm, &claim.signing_input, &claim.signature)
        .map_err(|_| CardError::Altered)
}
