//! A task's call that our own policy allows only once people have approved it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use weave_a2a::{Content, Error, Message, Metadata, Part};
use weave_authz::{Arguments, Demand, Permit, PolicyInput};
use weave_guard::{arguments_of, jws};

/// A call that has not left, since it needs approval. It can be journaled.
#[derive(Clone, Serialize, Deserialize, thiserror::Error)]
#[error("policy demands approval of the call")]
pub struct WithheldCall {
    action: Value,
    demands: Vec<Demand>,
    decision_id: String,
}

/// The source of the error of a call whose approval was not given.
#[derive(Debug, thiserror::Error)]
#[error("the call was not approved")]
pub(crate) struct NotApproved;

impl WithheldCall {
    /// What approvers are shown.
    pub fn action(&self) -> &Value {
        &self.action
    }

    /// What policy asks for.
    pub fn demands(&self) -> &[Demand] {
        &self.demands
    }

    /// The call that `input` describes. `more` holds what else approvers must see of it, as an object.
    pub(crate) fn new(input: &PolicyInput, more: Value, demands: Vec<Demand>, permit: &Permit) -> Self {
        let mut action = more;
        action["callee"] = json!(input.callee());
        action["action"] = json!(input.action());
        Self { action, demands, decision_id: permit.decision_id().to_owned() }
    }

    /// Whether one of the calls that were `approved` is this one, and has met all that it needs.
    pub(crate) fn is_among(&self, approved: &[Self]) -> bool {
        let same = Vec::from_iter(approved.iter().filter(|it| it.action == self.action));
        let is_met = |demand: &Demand| {
            let count = |call: &Self| call.demands.iter().filter(|it| it.asks_same_as(demand)).count();
            same.iter().any(|earlier| count(earlier) >= count(self))
        };
        self.demands.iter().all(is_met)
    }

    /// Hands it to whoever can wait. To anyone else it is a denial.
    pub(crate) fn into_error(self) -> Error {
        Error::denied(self.to_string(), &self.decision_id).with_source(self)
    }

    pub(crate) fn in_error(error: &Error) -> Option<&Self> {
        std::error::Error::source(error)?.downcast_ref()
    }

    pub(crate) fn refused(&self, reason: &str) -> Error {
        Error::denied(reason, &self.decision_id).with_source(NotApproved)
    }
}

/// What approvers must read of a send, unless `arguments` says all that it does: its `parts`, and any `metadata` and
/// `requestMetadata`. A file is shown by its size and digest.
pub fn beyond_arguments(
    arguments: &Arguments,
    message: &Message,
    of_request: &Metadata,
) -> Option<Map<String, Value>> {
    let mut shown = Map::new();
    for (name, metadata) in [("metadata", &message.metadata), ("requestMetadata", of_request)] {
        let mut metadata = Map::from(metadata.clone());
        // The request names its capability anyway.
        metadata.remove("skillId");
        shown.extend((!metadata.is_empty()).then(|| (name.to_owned(), metadata.into())));
    }
    let is_one_value = message.parts.iter().all(|part| part.text().is_some())
        || matches!(message.parts.as_slice(), [Part { content: Content::Data(_), .. }]);
    let has_no_metadata = shown.is_empty() && message.parts.iter().all(|part| part.metadata.is_empty());
    if has_no_metadata && is_one_value && arguments_of(message).to_value() == arguments.to_value() {
        return None;
    }
    shown.insert("parts".into(), message.parts.iter().map(described).collect());
    Some(shown)
}

fn described(part: &Part) -> Value {
    let Content::Raw(bytes) = &part.content else { return json!(part) };
    let mut file = json!({
        "filename": part.filename,
        "mediaType": part.media_type,
        "bytes": bytes.len(),
        "sha256": jws::digest(bytes),
    });
    if !part.metadata.is_empty() {
        file["metadata"] = json!(part.metadata);
    }
    file
}

/// The action is a payload, so it is left out.
impl fmt::Debug for WithheldCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithheldCall").field("demands", &self.demands).finish_non_exhaustive()
    }
}
