use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use weave_id::{SpiffeId, User};

use crate::{Direction, PolicyInput};

/// A call to ask policy about, without making it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrialCall {
    caller: SpiffeId,
    callee: SpiffeId,
    action: String,
    operation: Option<String>,
    direction: Option<Direction>,
    data: Option<Value>,
    #[serde(default)]
    chain: Vec<SpiffeId>,
    attested_by: Option<SpiffeId>,
    #[serde(default, deserialize_with = "person")]
    user: Option<User>,
}

pub(super) type Inputs = dyn Fn(Direction, SpiffeId, SpiffeId, &str) -> PolicyInput + Send + Sync;

impl TrialCall {
    /// An inbound send to the capability `action`, which policy is asked about both as `SendMessage` and as
    /// `SendStreamingMessage`.
    pub fn new(caller: SpiffeId, callee: SpiffeId, action: impl Into<String>) -> Self {
        Self {
            caller,
            callee,
            action: action.into(),
            operation: None,
            direction: None,
            data: None,
            chain: Vec::new(),
            attested_by: None,
            user: None,
        }
    }

    /// Asks about this operation alone.
    #[must_use]
    pub fn with_operation(self, operation: impl Into<String>) -> Self {
        Self { operation: Some(operation.into()), ..self }
    }

    /// Which end decides.
    #[must_use]
    pub fn with_direction(self, direction: Direction) -> Self {
        Self { direction: Some(direction), ..self }
    }

    /// The capability's input. A string is the message's text as well.
    #[must_use]
    pub fn with_data(self, data: impl Into<Value>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// On whose behalf the caller acts, origin first, and who vouches for an origin that signed nothing.
    #[must_use]
    pub fn with_chain(self, chain: Vec<SpiffeId>, attested_by: Option<SpiffeId>) -> Self {
        Self { chain, attested_by, ..self }
    }

    /// The signed-in person for whom the call is made, whom policy reads as `user`.
    #[must_use]
    pub fn with_user(self, user: User) -> Self {
        Self { user: Some(user), ..self }
    }

    pub(super) fn operation(&self) -> Option<&str> {
        self.operation.as_deref()
    }

    pub(super) fn input(&self, inputs: &Inputs, operation: &str) -> PolicyInput {
        let direction = self.direction.unwrap_or(Direction::Inbound);
        let input = inputs(direction, self.caller.clone(), self.callee.clone(), operation)
            .with_action(&self.action)
            .with_chain(self.chain.clone(), self.attested_by.clone())
            .with_user(self.user.clone());
        let Some(data) = &self.data else { return input };
        input.with_message(data.as_str().unwrap_or_default()).with_arguments(Arc::new(data.clone()))
    }
}

/// A case with a mistyped `groups` would be denied for the wrong cause, and pass.
fn person<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<User>, D::Error> {
    const KEYS: &[&str] = &["issuer", "subject", "groups", "email", "name", "auth_time"];
    let members = serde_json::Map::deserialize(deserializer)?;
    match members.keys().find(|key| !KEYS.contains(&key.as_str())) {
        Some(key) => Err(de::Error::unknown_field(key, KEYS)),
        None => serde_json::from_value(members.into()).map_err(de::Error::custom),
    }
}

impl fmt::Debug for TrialCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrialCall")
            .field("caller", &self.caller)
            .field("callee", &self.callee)
            .field("action", &self.action)
            .finish_non_exhaustive()
    }
}
