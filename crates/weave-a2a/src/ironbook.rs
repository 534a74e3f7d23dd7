//! The x-ironbook extension's data on a send.

use std::fmt;

use serde_json::{Map, Value};

use crate::{Secret, SendMessage};

/// The URI of the x-ironbook extension, under which one agent hands work to another.
pub const IRONBOOK_EXTENSION: &str = "https://github.com/identitymachines/ironbook-a2a-extension/v1";

const DID: &str = "agent-did";
const TOKEN: &str = "auth-token";
const CONTEXT: &str = "context";
const MAX_MEMBER_BYTES: usize = 16 << 10;

/// What the requester of a handoff sends. All of it is a claim.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct IronBookData {
    /// The requester's DID.
    pub agent_did: String,
    /// Its one-shot token.
    pub auth_token: Secret,
    /// What it says about the work.
    pub context: Map<String, Value>,
}

/// Why a send's x-ironbook data cannot be read. The text quotes none of it.
#[derive(Debug)]
pub struct IronBookDataError {
    key: &'static str,
    problem: &'static str,
}

impl IronBookData {
    /// The data of one handoff.
    pub fn new(agent_did: String, auth_token: Secret, context: Map<String, Value>) -> Self {
        Self { agent_did, auth_token, context }
    }

    /// Removes every copy of the three keys, whether or not they can be read.
    ///
    /// Each may be spelled with or without `https://`, in the request's metadata or the message's.
    pub fn take(send: &mut SendMessage) -> Result<Self, IronBookDataError> {
        if !send.metadata.keys().chain(send.message.metadata.keys()).any(|key| key.contains(bare_uri())) {
            return Err(IronBookDataError { key: DID, problem: "is missing" });
        }
        Self::take_with(|key| [send.metadata.remove(key), send.message.metadata.remove(key)])
    }

    /// Like [`take`](Self::take), where `remove` takes a key out of the request's metadata and the message's.
    pub fn take_with(mut remove: impl FnMut(&str) -> [Option<Value>; 2]) -> Result<Self, IronBookDataError> {
        let [did, token, context] = [DID, TOKEN, CONTEXT].map(|key| take_member(&mut remove, key));
        let unfit = |key, problem| Err(IronBookDataError { key, problem });
        match (did?, token?, context?) {
            (Value::String(did), Value::String(token), Value::Object(context)) => {
                Ok(Self::new(did, Secret::new(token), context))
            }
            (Value::String(_), Value::String(_), _) => unfit(CONTEXT, "is not an object"),
            (Value::String(_), ..) => unfit(TOKEN, "is not a string"),
            _ => unfit(DID, "is not a string"),
        }
    }

    /// Writes the keys where the extension's own package reads them: in the request's metadata, with no scheme.
    pub fn put(self, send: &mut SendMessage) {
        let members = [
            (DID, Value::from(self.agent_did)),
            (TOKEN, self.auth_token.expose().into()),
            (CONTEXT, self.context.into()),
        ];
        let prefix = bare_uri();
        send.metadata.extend(members.map(|(key, value)| (format!("{prefix}/{key}"), value)));
    }
}

impl fmt::Display for IronBookDataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its metadata key {} {}", self.key, self.problem)
    }
}

impl std::error::Error for IronBookDataError {}

fn bare_uri() -> &'static str {
    &IRONBOOK_EXTENSION["https://".len()..]
}

fn take_member(
    remove: &mut impl FnMut(&str) -> [Option<Value>; 2],
    key: &'static str,
) -> Result<Value, IronBookDataError> {
    let long = format!("{IRONBOOK_EXTENSION}/{key}");
    let mut copies = Vec::new();
    for spelling in [long.as_str(), long.trim_start_matches("https://")] {
        copies.extend(remove(spelling).into_iter().flatten());
    }
    let problem = match copies.pop() {
        None => "is missing",
        Some(value) if copies.iter().any(|copy| *copy != value) => "has copies that differ",
        Some(value) if value.to_string().len() > MAX_MEMBER_BYTES => "is over 16 KiB",
        Some(value) => return Ok(value),
    };
    Err(IronBookDataError { key, problem })
}
