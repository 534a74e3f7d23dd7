use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_authz::Demand;
use weave_client::approvals::{MAX_LIFETIME, MAX_QUORUM};
use weave_guard::chain::Behalf;
use weave_id::{Principal, SpiffeId, User};

use crate::{Error, Result};

const USUAL_LIFETIME: Duration = Duration::from_secs(72 * 60 * 60);
const MAX_ACTION_BYTES: usize = 64 << 10;
const MAX_TITLE_BYTES: usize = 256;
const MAX_PATTERNS: usize = 64;

/// What a capability wants approved, and by whom, for [`Context::approval`](crate::Context::approval).
#[must_use]
pub struct Approval {
    action: serde_json::Result<Value>,
    approvers: Vec<String>,
    quorum: u32,
    signed_in_within: Option<Duration>,
    title: String,
    expires_in: Duration,
    timeout: Option<Duration>,
}

/// A request as its task stores it. The task's journal holds a digest of all of this, so a field that is added must
/// be left out while it has its default.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) action: Value,
    pub(crate) title: String,
    pub(crate) approvers: Vec<Principal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quorum: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) signed_in_within_seconds: Option<u64>,
    /// What the approvers' policy sees as `arguments`, if that is not the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<Value>,
    /// For a call of the task's: the agent itself, which is then one of those who ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sender: Option<SpiffeId>,
    pub(crate) caller: SpiffeId,
    #[serde(flatten)]
    pub(crate) behalf: Behalf,
}

impl Approval {
    /// Asks about `action`, which approvers see as JSON of at most 64 KiB. It is all that they see of the work.
    pub fn of<A: Serialize + ?Sized>(action: &A) -> Self {
        Self {
            action: serde_json::to_value(action),
            approvers: Vec::new(),
            quorum: 1,
            signed_in_within: None,
            title: String::new(),
            expires_in: USUAL_LIFETIME,
            timeout: None,
        }
    }

    /// Lets those decide who fit a peer pattern, `group:ISSUER/NAME` or `user:ISSUER/SUBJECT`. One is required;
    /// several mean any of them.
    pub fn approvers(mut self, principal: impl Into<String>) -> Self {
        self.approvers.push(principal.into());
        self
    }

    /// How many different people must approve; one by default, and at most 64. Any one of them can refuse.
    pub fn quorum(self, quorum: u32) -> Self {
        Self { quorum, ..self }
    }

    /// Takes answers only from people who signed in no longer ago than this. An SVID is no sign-in.
    pub fn signed_in_within(self, age: Duration) -> Self {
        Self { signed_in_within: Some(age), ..self }
    }

    /// A line of at most 256 bytes, which approvers and the task's caller read.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// How long the request can be decided; 72 hours by default, and at most 366 days.
    pub fn expires_in(self, expires_in: Duration) -> Self {
        Self { expires_in, ..self }
    }

    /// How long the task is willing to wait. The request then expires, so nobody can still approve it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(super) fn demanded(demand: &Demand, action: &Value) -> Self {
        Self {
            approvers: demand.approvers().iter().map(ToString::to_string).collect(),
            quorum: demand.quorum(),
            signed_in_within: demand.signed_in_within(),
            title: demand.title().unwrap_or_default().to_owned(),
            expires_in: demand.expires_in().unwrap_or(USUAL_LIFETIME),
            ..Self::of(action)
        }
    }

    /// What to store, and how long it stays open.
    pub(crate) fn into_terms(self, caller: SpiffeId, mut behalf: Behalf) -> Result<(Terms, Duration)> {
        let unfit = |problem: &str| Error::failed(format!("approval cannot be requested: {problem}"));
        let mut action = self.action.map_err(|_| unfit("the action cannot be written as JSON"))?;
        action.sort_all_objects();
        if action.to_string().len() > MAX_ACTION_BYTES {
            return Err(unfit("the action is over 64 KiB"));
        }
        if self.title.len() > MAX_TITLE_BYTES {
            return Err(unfit("the title is over 256 bytes"));
        }
        if !(1..=MAX_PATTERNS).contains(&self.approvers.len()) {
            return Err(unfit("it needs from 1 to 64 approver patterns"));
        }
        let approvers = (self.approvers.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>())
            .map_err(|error| unfit(&format!("an approver pattern is not valid: {error}")))?;
        let lifetime = self.timeout.map_or(self.expires_in, |timeout| timeout.min(self.expires_in));
        if lifetime > MAX_LIFETIME {
            return Err(unfit("it must expire within 366 days"));
        }
        if !(1..=MAX_QUORUM).contains(&self.quorum) {
            return Err(unfit("the quorum must be from 1 to 64"));
        }
        let signed_in_within_seconds = self.signed_in_within.map(|age| age.as_secs());
        if signed_in_within_seconds == Some(0) {
            return Err(unfit("nobody can have signed in within less than a second"));
        }
        behalf.user = behalf.user.as_ref().map(only_named);
        let (title, quorum) = (self.title, Some(self.quorum).filter(|quorum| *quorum > 1));
        let (input, sender) = (None, None);
        Ok((
            Terms {
                action,
                title,
                approvers,
                quorum,
                signed_in_within_seconds,
                input,
                sender,
                caller,
                behalf,
            },
            lifetime,
        ))
    }
}

impl Terms {
    pub(crate) fn quorum(&self) -> u32 {
        self.quorum.unwrap_or(1)
    }

    pub(crate) fn digest(&self) -> String {
        weave_client::approvals::digest_of(&self.action)
    }
}

/// Who a person is, without what only policy needs to know of them.
pub(super) fn only_named(user: &User) -> User {
    user.clone().with_groups(Vec::<String>::new()).with_auth_time(None)
}

impl fmt::Debug for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approval").field("approvers", &self.approvers).finish_non_exhaustive()
    }
}
