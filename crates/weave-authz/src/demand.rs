//! What a policy's `require_approval` asks for.

use std::{fmt, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use weave_id::Principal;

const KEYS: [&str; 5] = ["approvers", "quorum", "title", "expires_in_seconds", "signed_in_within_seconds"];
const MAX_DEMANDS: usize = 16;
const MAX_APPROVERS: usize = 64;
const MAX_QUORUM: u64 = 64;
const MAX_TITLE_BYTES: usize = 256;
const MAX_SECONDS: u64 = 366 * 24 * 60 * 60;

/// An approval without which allowed work may not start. Its serde form is a member of `require_approval`.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Demand {
    approvers: Vec<Principal>,
    quorum: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_in_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signed_in_within_seconds: Option<u64>,
}

impl Demand {
    /// Who may approve.
    pub fn approvers(&self) -> &[Principal] {
        &self.approvers
    }

    /// How many of them must.
    pub fn quorum(&self) -> u32 {
        self.quorum
    }

    /// What approvers and the caller read. It may quote the input.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// How long its request can be decided.
    pub fn expires_in(&self) -> Option<Duration> {
        self.expires_in_seconds.map(Duration::from_secs)
    }

    /// How recently an approver must have signed in.
    pub fn signed_in_within(&self) -> Option<Duration> {
        self.signed_in_within_seconds.map(Duration::from_secs)
    }

    /// Whether both ask the same of the same approvers, whatever their titles and expiry.
    pub fn asks_same_as(&self, other: &Self) -> bool {
        (&self.approvers, self.quorum, self.signed_in_within_seconds)
            == (&other.approvers, other.quorum, other.signed_in_within_seconds)
    }

    /// Whether each in either list [asks the same](Self::asks_same_as) as one in the other.
    pub fn all_ask_same(ours: &[Self], theirs: &[Self]) -> bool {
        ours.iter().all(|one| one.is_among(theirs)) && theirs.iter().all(|one| one.is_among(ours))
    }

    /// Whether one of `others` [asks the same](Self::asks_same_as).
    pub fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| self.asks_same_as(other))
    }

    /// For the audit log, which keeps for good what is not a payload.
    pub(crate) fn untitled(&self) -> Self {
        Self { title: None, ..self.clone() }
    }

    /// Reads the rule's value. The engines order a set in their own ways, so it is ordered here.
    #[cfg(any(feature = "rego", feature = "opa"))]
    pub(crate) fn read_all(rule: &Value) -> Result<Vec<Self>, String> {
        let members =
            rule.as_array().ok_or("is not a set; write `require_approval contains {...} if ...`")?;
        let mut demands = members.iter().map(Self::read).collect::<Result<Vec<_>, _>>()?;
        demands.sort_by_cached_key(|demand| serde_json::json!(demand).to_string());
        demands.dedup();
        Ok(demands)
    }

    /// No problem quotes a value, which may come from the input.
    fn read(demand: &Value) -> Result<Self, String> {
        let members = demand.as_object().ok_or("has a demand that is not an object")?;
        if members.keys().any(|key| !KEYS.contains(&key.as_str())) {
            return Err(format!("has a demand with a key that is none of: {}", KEYS.join(", ")));
        }
        let unfit = |key: &str, wanted: &str| format!("has a demand whose `{key}` is not {wanted}");
        let number = |key: &str, most: u64| {
            let unfit = || unfit(key, &format!("a whole number from 1 to {most}"));
            members.get(key).map(|value| whole(value, 1..=most).ok_or_else(unfit)).transpose()
        };
        let title = |title: &Value| {
            let title = title.as_str().filter(|title| title.len() <= MAX_TITLE_BYTES);
            title.map(str::to_owned).ok_or_else(|| unfit("title", "a string of at most 256 bytes"))
        };
        let wanted = "a list of 1 to 64 peer patterns, `group:ISSUER/NAME` or `user:ISSUER/SUBJECT`";
        Ok(Self {
            approvers: members
                .get("approvers")
                .and_then(approvers)
                .ok_or_else(|| unfit("approvers", wanted))?,
            quorum: number("quorum", MAX_QUORUM)?.unwrap_or(1) as u32,
            title: members.get("title").map(title).transpose()?,
            expires_in_seconds: number("expires_in_seconds", MAX_SECONDS)?,
            signed_in_within_seconds: number("signed_in_within_seconds", MAX_SECONDS)?,
        })
    }
}

impl<'de> Deserialize<'de> for Demand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?)
            .map_err(|problem| de::Error::custom(format!("it {problem}")))
    }
}

/// As in `2 of group:corp/finance`. The title is left out.
impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let approvers = Vec::from_iter(self.approvers.iter().map(Principal::as_str)).join(", ");
        write!(f, "{} of {approvers}", self.quorum)?;
        self.signed_in_within_seconds
            .iter()
            .try_for_each(|seconds| write!(f, ", signed in within {seconds} s"))
    }
}

impl fmt::Debug for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Demand").field(&self.to_string()).finish()
    }
}

/// Demands are read on these operations, and on no others.
pub(crate) fn starts_work(operation: &str) -> bool {
    matches!(operation, "SendMessage" | "SendStreamingMessage" | "CallTool" | "CallModel")
}

/// The same for a document that stands for an input.
#[cfg(any(feature = "rego", feature = "opa"))]
pub(crate) fn document_starts_work(input: &Value) -> bool {
    input["operation"].as_str().is_some_and(starts_work)
}

/// Each becomes a request of its own.
pub(crate) fn are_too_many(demands: &[Demand]) -> Option<String> {
    (demands.len() > MAX_DEMANDS).then(|| format!("there are over {MAX_DEMANDS} demands for approval"))
}

fn approvers(list: &Value) -> Option<Vec<Principal>> {
    let list = list.as_array().filter(|list| (1..=MAX_APPROVERS).contains(&list.len()))?;
    let mut approvers =
        list.iter().map(|text| text.as_str()?.parse().ok()).collect::<Option<Vec<Principal>>>()?;
    approvers.sort_by(|one, other| one.as_str().cmp(other.as_str()));
    approvers.dedup();
    Some(approvers)
}

/// Arithmetic may give 2 as `2.0`.
fn whole(number: &Value, range: RangeInclusive<u64>) -> Option<u64> {
    let number = number.as_f64().filter(|number| number.fract() == 0.0)? as u64;
    range.contains(&number).then_some(number)
}
