use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weave_a2a::Timestamp;

/// What ends a [wait for a renewal](crate::Step::await_renewal).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub(crate) credential: Arc<Value>,
    pub(crate) expires_at: Timestamp,
    #[serde(skip)]
    pub(crate) is_whole_message: bool,
}

impl Renewal {
    /// A credential that lasts until `expires_at`.
    pub fn new(credential: Value, expires_at: Timestamp) -> Self {
        Self { credential: Arc::new(credential), expires_at, is_whole_message: false }
    }

    /// Says that the message only carries the credential, so that it is not stored or given to the executor.
    pub fn alone(self) -> Self {
        Self { is_whole_message: true, ..self }
    }
}

impl std::fmt::Debug for Renewal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Renewal").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
