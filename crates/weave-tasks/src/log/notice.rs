//! What a task's last status says of the work that its end cuts off.

use serde_json::{Map, Value};
use weave_a2a::{Message, Part, TaskState, WEAVE_EXTENSION};

use super::Head;

impl Head {
    /// Whether a step has started and has no result, so that it may have had its effect.
    pub fn is_in_step(&self) -> bool {
        self.is_in_step
    }

    pub(super) fn with_notices(&self, end: TaskState, message: Option<Message>) -> Option<Message> {
        let calls = self.canceled_calls().count();
        let of_calls = (calls > 0).then(|| {
            let text = match calls {
                1 => "1 open call to another agent is canceled with this task".into(),
                _ => format!("{calls} open calls to other agents are canceled with this task"),
            };
            (text, "canceledCalls", Value::from(calls))
        });
        // Whoever cancels would otherwise take it that nothing was done.
        let of_step = (end == TaskState::Canceled && self.is_in_step()).then(|| {
            ("a step had started, and may have had its effect".into(), "unfinishedStep", true.into())
        });
        let mut marks = Map::new();
        let mut message =
            of_calls.into_iter().chain(of_step).fold(message, |message, (text, mark, value)| {
                marks.insert(mark.into(), value);
                let Some(mut message) = message else { return Some(Message::agent(Part::notice(text))) };
                message.parts.push(Part::notice(text));
                Some(message)
            })?;
        if !marks.is_empty() {
            message.metadata.insert(WEAVE_EXTENSION.into(), marks.into());
        }
        Some(message)
    }
}
