//! A2A 0.3 over JSON-RPC, as a translation to and from the 1.0 model.

pub(crate) mod error;
pub(crate) mod method;
mod read;
mod write;

pub(crate) use read::update as read_update;
pub(crate) use write::update as write_update;

use crate::TaskState;

/// In a data part's metadata, says that the data is `{"value": ..}` around something that is not an object.
const WRAPPED: &str = "data_part_compat";

const STATES: [(TaskState, &str); 9] = [
    (TaskState::Unspecified, "unknown"),
    (TaskState::Submitted, "submitted"),
    (TaskState::Working, "working"),
    (TaskState::Completed, "completed"),
    (TaskState::Failed, "failed"),
    (TaskState::Canceled, "canceled"),
    (TaskState::InputRequired, "input-required"),
    (TaskState::Rejected, "rejected"),
    (TaskState::AuthRequired, "auth-required"),
];

impl crate::Task {
    /// The task as A2A 0.3 writes it, which is what that version's webhooks expect.
    pub fn to_v0_3(&self) -> serde_json::Value {
        write::task(self)
    }
}
