//! On whose behalf a call is made: a chain of signed links, each of which can only narrow the one before.

mod link;
mod rights;
mod verify;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use weave_a2a::{Content, ContextId, Message, SendMessage, TaskId, TaskState, TaskStatus, Timestamp};
use weave_id::{SpiffeId, User};

pub(crate) use self::verify::{ChainRefusal, verify};
pub use self::{
    link::{NextLink, SignedIn},
    rights::{CAPABILITY_REFUSAL, DEPTH_REFUSAL, Rights},
};
use crate::jws;

/// The extension that carries a delegation chain, and its key in metadata.
pub const CHAIN_EXTENSION: &str = "urn:weave:a2a:extension:chain:v1";

/// The metadata on a refusal that a fresh link would mend.
pub const EXPIRED: (&str, &str) = ("chain", "expired");

const ALIAS_PREFIX: &str = "key.";

/// What a task's caller has proved, and may pass on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Delegation {
    /// Empty if the caller signed nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    /// Set where a stored delegation had links, and keeps none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_signed: bool,
    /// For whom the caller acts.
    #[serde(flatten)]
    pub behalf: Behalf,
    /// What the last link allows.
    pub rights: Rights,
    /// The budget of each link that has one. A relay's calls all draw on those of the links before its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purses: Vec<Purse>,
    /// After this it cannot be passed on without a renewal.
    pub expires_at: Timestamp,
}

/// Money that one signer granted once.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Purse {
    /// A digest that covers the signer, so that nobody can name another's.
    pub name: String,
    /// How much was granted.
    pub cents: u32,
}

/// The part of a delegation that policy sees.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Behalf {
    /// Origin first, the caller left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<SpiffeId>,
    /// Who vouches for an origin that signed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attested_by: Option<SpiffeId>,
    /// The person who asked the first agent, a listed gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
}

impl Behalf {
    /// With whom it all began, unless that is the caller: the person's ID, or the first of the chain.
    pub fn origin(&self) -> Option<&SpiffeId> {
        self.user.as_ref().map(User::id).or(self.chain.first())
    }

    /// Whether both are for the same person, or for none, by way of the same agents.
    pub(crate) fn has_same_path_as(&self, other: &Self) -> bool {
        self.chain == other.chain && self.origin() == other.origin()
    }
}

impl Delegation {
    /// For whom a task that `caller` started under this delegation makes its calls.
    pub fn onward_behalf(&self, caller: &SpiffeId, own_id: &SpiffeId) -> Behalf {
        let is_signed = self.was_signed || !self.links.is_empty();
        Behalf {
            chain: self.behalf.chain.iter().chain([caller]).cloned().collect(),
            attested_by: if is_signed { self.behalf.attested_by.clone() } else { Some(own_id.clone()) },
            user: self.behalf.user.clone(),
        }
    }

    /// The digest of the link with which a gateway has vouched for the person, if there is one.
    pub fn first_link(&self) -> Option<String> {
        self.links.first().filter(|_| self.behalf.user.is_some()).map(|link| jws::digest(link.as_bytes()))
    }

    /// Forgets the links, which only a task that passes them on needs.
    pub fn drop_links(&mut self) {
        self.was_signed |= !std::mem::take(&mut self.links).is_empty();
    }
}

/// Whether a task waits for its caller to renew the chain, and not for an approval.
pub fn awaits_renewal(status: &TaskStatus) -> bool {
    status.state == TaskState::AuthRequired && status.message.as_ref().is_some_and(is_about_renewal)
}

/// Whether `message` asks for a renewal, or brings nothing but one.
pub fn is_about_renewal(message: &Message) -> bool {
    message.metadata.get(CHAIN_EXTENSION).is_some_and(|data| data["renewal"] == true)
}

/// Gives `message` the [mark](is_about_renewal).
pub fn about_renewal(mut message: Message) -> Message {
    message.metadata.insert(CHAIN_EXTENSION.into(), json!({"renewal": true}));
    message.extensions.push(CHAIN_EXTENSION.into());
    message
}

/// Marks a request for a renewal, or its answer, with the [first link](Delegation::first_link) that will not do.
/// Each agent on the way then asks its own caller, until the gateway has seen the person again.
pub fn about_renewal_without(message: Message, spent_link: Option<&str>) -> Message {
    let mut message = about_renewal(message);
    if let Some(link) = spent_link {
        message.metadata.insert(CHAIN_EXTENSION.into(), json!({"renewal": true, "without": link}));
    }
    message
}

/// The link that `message` is [marked with](about_renewal_without). Anything longer than a digest names none.
pub fn spent_link(message: &Message) -> Option<&str> {
    message.metadata.get(CHAIN_EXTENSION)?["without"].as_str().filter(|link| link.len() <= 64)
}

/// Binds a token to one request. It covers only what every binding carries unchanged.
pub fn request_digest(send: &SendMessage, idempotency_key: Option<&str>) -> String {
    /// The members are in the order that JCS gives them.
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Covered<'a> {
        context_id: &'a Option<ContextId>,
        idempotency_key: Option<&'a str>,
        parts: Vec<Option<CoveredPart<'a>>>,
        skill_id: Option<Box<RawValue>>,
        task_id: &'a Option<TaskId>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "lowercase")]
    enum CoveredPart<'a> {
        Text(&'a str),
        Url(&'a str),
        Raw(String),
        Data(Box<RawValue>),
    }
    // serde_json writes a string as JCS does, so only free-form values need the slower writer.
    let canonical =
        |value: &Value| RawValue::from_string(serde_json_canonicalizer::to_string(value).ok()?).ok();
    let message = &send.message;
    let parts = message.parts.iter().map(|part| match &part.content {
        Content::Text(text) => Some(CoveredPart::Text(text)),
        Content::Url(url) => Some(CoveredPart::Url(url)),
        Content::Raw(bytes) => Some(CoveredPart::Raw(jws::digest(bytes))),
        Content::Data(data) => canonical(&json!(data)).map(CoveredPart::Data),
        _ => None,
    });
    let covered = Covered {
        context_id: &message.context_id,
        idempotency_key,
        parts: parts.collect(),
        skill_id: message.metadata.get("skillId").and_then(canonical),
        task_id: &message.task_id,
    };
    jws::digest(&serde_json::to_vec(&covered).unwrap_or_default())
}

/// Splits a caller's keys by origin, so that a relay cannot hand one origin another's task by mistake.
/// No key on the wire holds a control character, so none can look like this.
pub(crate) fn key_of_origin(key: &str, origin: Option<&SpiffeId>) -> String {
    scoped_key(&origin_digest(origin), key)
}

/// Names the task that a send with `key` has started, for a cancel that cannot know its ID.
pub fn task_alias(key: &str, origin: Option<&SpiffeId>) -> TaskId {
    format!("{ALIAS_PREFIX}{}.{key}", origin_digest(origin)).as_str().into()
}

/// The stored key that `task` stands for, if it is an alias.
pub(crate) fn key_of_alias(task: &TaskId) -> Option<String> {
    let (origin, key) = task.as_str().strip_prefix(ALIAS_PREFIX)?.split_once('.')?;
    Some(scoped_key(origin, key))
}

fn origin_digest(origin: Option<&SpiffeId>) -> String {
    origin.map(|origin| jws::digest(origin.as_str().as_bytes())).unwrap_or_default()
}

fn scoped_key(origin_digest: &str, key: &str) -> String {
    if origin_digest.is_empty() { key.to_owned() } else { format!("{origin_digest}\u{1f}{key}") }
}

#[test]
fn the_digest_of_a_request_is_that_of_its_jcs_form() {
    let text: String = ('\0'..'\u{100}').chain(['\u{2028}', '\u{1f600}']).collect();
    let data = json!({"b": [1.0, 1e21, "\u{7f}"], "\u{1f600}": 0, "\u{ffff}": null, "a": {}});
    let mut message = Message::user(text.clone()).with_skill("ré").with_context("\"c\"".into());
    message.parts.push(data.clone().into());
    let whole = json!({
        "taskId": null,
        "skillId": "ré",
        "parts": [{"text": text}, {"data": data}],
        "idempotencyKey": "k",
        "contextId": "\"c\"",
    });
    let expected = jws::digest(&serde_json_canonicalizer::to_vec(&whole).unwrap());
    assert_eq!(request_digest(&message.into(), Some("k")), expected);
}
