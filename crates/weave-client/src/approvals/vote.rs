use std::fmt;

use serde::{Deserialize, Serialize};
use weave_a2a::Timestamp;
use weave_guard::observe::Decision;
use weave_id::{SpiffeId, User};

/// What one approver answered.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// Who brought it, as its certificate said. For a person who signed in, that is their gateway.
    pub caller: SpiffeId,
    /// The person who signed in to give it, without their groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    /// If nobody signed in: the person to whom the agent had linked the caller's SVID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<User>,
    /// The answer.
    pub decision: Decision,
    /// Words for the capability. Other approvers are not shown them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<String>,
    /// When it was given.
    pub at: Timestamp,
}

impl Vote {
    /// Who gave it: the [ID](User::id) of the person who signed in, or else the caller's.
    pub fn approver(&self) -> &SpiffeId {
        self.user.as_ref().map_or(&self.caller, User::id)
    }

    /// Who gave it, for people to read: `user:ISSUER/SUBJECT`, or a SPIFFE ID.
    pub fn approver_name(&self) -> String {
        self.user.as_ref().map_or_else(|| self.caller.to_string(), User::to_string)
    }
}

impl fmt::Debug for Vote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vote")
            .field("approver", self.approver())
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
