//! An extension by which a send proves that its caller holds a shared secret, beside its certificate.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_a2a::{
    Activation, Call, Client, Error, ErrorKind, Extension, Remote, Request, SendMessage, TaskId, Timestamp,
    async_trait,
};
use weave_guard::{Inbound, SecretSource, Stage, chain::request_digest, jws};
use weave_id::SpiffeId;
use weave_tasks::{Records, StoreError, log::Written, records::Record};

/// The extension that carries a shared-secret signature, and its key in a send's metadata.
pub const MESSAGE_SIGNING_EXTENSION: &str = "urn:weave:a2a:extension:message-signing:v1";

const MIN_SECRET_BYTES: usize = 32;
const NONCE_LENGTHS: std::ops::RangeInclusive<usize> = 16..=64;
/// How far a signature's time may be from ours, either way.
const WINDOW: Duration = Duration::from_secs(120);

/// A secret that agents share, to sign and check sends with HMAC-SHA256.
#[derive(Debug, Clone)]
pub struct MessageSigning(SecretSource);

/// The secret cannot be read, or is too short.
#[derive(Debug, thiserror::Error)]
#[error("the message signing secret is unusable: {0}")]
pub struct MessageSigningError(String);

/// The inbound guard's demand for signatures.
struct SignatureCheck {
    signing: MessageSigning,
    nonces: Arc<dyn Records>,
}

/// The extension's entry on the card.
#[derive(Debug)]
pub struct SigningExtension;

#[derive(Serialize, Deserialize)]
struct Signature {
    /// Unix seconds. It is text because protobuf would make a number a float.
    time: String,
    nonce: String,
    mac: String,
}

enum Failure {
    Refused(&'static str),
    Unchecked(Error),
}

impl MessageSigning {
    /// Checks that the secret has at least 32 bytes. It is read again for each send, so it can rotate.
    pub fn new(secret: SecretSource) -> Result<Self, MessageSigningError> {
        let signing = Self(secret);
        signing.key()?;
        Ok(signing)
    }

    /// The stage that refuses sends which are not signed with this secret. Used nonces are kept in `nonces`.
    pub fn stage(&self, nonces: Arc<dyn Records>) -> Arc<dyn Stage> {
        Arc::new(SignatureCheck { signing: self.clone(), nonces })
    }

    /// Signs a send and asks for the extension, if the callee's card declares it.
    pub(crate) async fn sign(
        &self,
        (caller, target): (&SpiffeId, &SpiffeId),
        remote: &Remote,
        call: &mut Call<()>,
        request: &mut Request,
    ) -> Result<(), Error> {
        let (Request::SendMessage(send) | Request::SendStreamingMessage(send)) = request else {
            return Ok(());
        };
        if Client::new(remote.clone()).card().await?.extension(MESSAGE_SIGNING_EXTENSION).is_none() {
            return Ok(());
        }
        let key = self.key().map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
        let idempotency_key = call.idempotency_key.get_or_insert_with(|| TaskId::generate().to_string());
        let digest = request_digest(send, Some(idempotency_key));
        let mut signature = Signature {
            time: (Timestamp::now().unix_millis() / 1000).to_string(),
            nonce: TaskId::generate().to_string(),
            mac: String::new(),
        };
        signature.mac =
            URL_SAFE_NO_PAD.encode(hmac::sign(&key, signature.covers(caller, target, &digest).as_bytes()));
        send.metadata.insert(MESSAGE_SIGNING_EXTENSION.into(), json!(signature));
        let asked = call.extensions.requested().iter().map(String::as_str);
        call.extensions = Activation::requesting(asked.chain([MESSAGE_SIGNING_EXTENSION]));
        Ok(())
    }

    fn key(&self) -> Result<hmac::Key, MessageSigningError> {
        let secret = self.0.read().map_err(MessageSigningError)?;
        if secret.len() < MIN_SECRET_BYTES {
            return Err(MessageSigningError(format!(
                "{:?} must hold at least {MIN_SECRET_BYTES} bytes",
                self.0
            )));
        }
        Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }
}

impl Extension for SigningExtension {
    const URI: &'static str = MESSAGE_SIGNING_EXTENSION;
    type Data = ();

    fn description(&self) -> &str {
        "Every send is signed with a shared secret."
    }

    fn is_required(&self) -> bool {
        true
    }
}

/// No mode skips it.
#[async_trait]
impl Stage for SignatureCheck {
    async fn verify(&self, inbound: &mut Inbound<'_>) -> Result<(), Error> {
        let [carried, _] = inbound.take_metadata(MESSAGE_SIGNING_EXTENSION);
        let Some(send) = inbound.request().as_send() else { return Ok(()) };
        let (problem, fault) = match self.check(inbound, send, carried).await {
            Ok(()) => return Ok(()),
            Err(Failure::Refused(problem)) => (problem, None),
            Err(Failure::Unchecked(error)) => ("it cannot be checked now", Some(error)),
        };
        let denial = inbound.refuse(&format!("the message signature is refused: {problem}")).await;
        Err(fault.unwrap_or(denial))
    }
}

impl SignatureCheck {
    async fn check(
        &self,
        inbound: &Inbound<'_>,
        send: &SendMessage,
        carried: Option<Value>,
    ) -> Result<(), Failure> {
        let signature = Signature::deserialize(carried.ok_or(Failure::Refused("it is missing"))?)
            .map_err(|_| Failure::MALFORMED)?;
        let (caller, digest) = (inbound.caller(), request_digest(send, inbound.sent_key()));
        let signed_at = self.signed_at(&signature, caller, inbound.policy().identity().id(), &digest)?;
        if u128::from(signed_at.unix_millis().abs_diff(Timestamp::now().unix_millis())) <= WINDOW.as_millis()
        {
            return self
                .consume(&signature, caller, signed_at, inbound.call().idempotency_key.as_deref())
                .await;
        }
        // A send that is repeated after a long wait starts nothing: it only finds its task.
        if inbound.is_repeat().await? {
            Ok(())
        } else {
            Err(Failure::Refused("it is stale, or the clocks differ"))
        }
    }

    /// When it was signed, if it verifies.
    fn signed_at(
        &self,
        signature: &Signature,
        caller: &SpiffeId,
        target: &SpiffeId,
        digest: &str,
    ) -> Result<Timestamp, Failure> {
        let Signature { time, nonce, mac } = signature;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !NONCE_LENGTHS.contains(&nonce.len()) || !nonce.bytes().all(is_plain) {
            return Err(Failure::MALFORMED);
        }
        let seconds: i64 = time.parse().map_err(|_| Failure::MALFORMED)?;
        let mac = URL_SAFE_NO_PAD.decode(mac).map_err(|_| Failure::MALFORMED)?;
        let key = self.signing.key().map_err(|error| {
            tracing::error!(%error, "sends are refused");
            Error::new(ErrorKind::Unavailable, "signatures cannot be checked now")
        })?;
        hmac::verify(&key, signature.covers(caller, target, digest).as_bytes(), &mac).map_err(|_| {
            Failure::Refused("it was made with another secret, or for another caller, agent or request")
        })?;
        Ok(Timestamp::from_unix_millis(seconds.saturating_mul(1000)))
    }

    async fn consume(
        &self,
        signature: &Signature,
        caller: &SpiffeId,
        signed_at: Timestamp,
        idempotency_key: Option<&str>,
    ) -> Result<(), Failure> {
        let key = format!("nonce/{}/{}", jws::digest(caller.as_str().as_bytes()), signature.nonce);
        // The key as the engine sees it: under another origin, the key that was signed would start another task.
        let used_by =
            jws::digest(format!("{} {}", signature.mac, idempotency_key.unwrap_or_default()).as_bytes());
        // A window longer than the signature lasts, for replicas whose clocks differ.
        let record = Record::new(used_by.clone(), Some(signed_at.after(2 * WINDOW)));
        if self.nonces.swap(&key, None, Some(record)).await? == Written::Saved {
            return Ok(());
        }
        // The signature covers the key, and the engine takes a key once, even if the first try is still on its way.
        let is_retry =
            idempotency_key.is_some() && self.nonces.get(&key).await?.is_some_and(|first| first == used_by);
        if is_retry { Ok(()) } else { Err(Failure::Refused("its nonce was used before")) }
    }
}

impl Signature {
    /// No field can hold a line break, so no two lists of fields give the same text.
    fn covers(&self, caller: &SpiffeId, target: &SpiffeId, digest: &str) -> String {
        [MESSAGE_SIGNING_EXTENSION, caller.as_str(), target.as_str(), digest, &self.time, &self.nonce]
            .join("\n")
    }
}

impl Failure {
    const MALFORMED: Self = Self::Refused("it is malformed");
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Unchecked(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Unchecked(error.into())
    }
}
