//! The last word on a task, and the exit status that goes with it.

use weave::a2a::{Part, Reply, TRACE_ID_EXTENSION, Task, TaskState};

use super::transcript::show_last_words;
use crate::{
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
};

/// The call that would continue the task.
pub(crate) struct Conclusion<'a> {
    pub(crate) target: &'a str,
    pub(crate) capability: &'a str,
}

impl Conclusion<'_> {
    /// Concludes from how following a task ended, and from what had come by then.
    pub(crate) fn after(
        &self,
        followed: Result<(), Failure>,
        reply: Option<Reply>,
        out: &mut Output,
    ) -> Result<Status, Failure> {
        match (followed, reply) {
            (Ok(()), Some(Reply::Task(task))) if task.status.state.is_settled() => self.of(&task, out),
            (Ok(()), Some(Reply::Message(message))) => {
                out.end_line()?;
                out.json(&message).map(|()| Status::Done)
            }
            (Ok(()), _) if out.is_closed() => Ok(Status::Done),
            (followed, reply) => {
                let mut failure = followed.err().unwrap_or_else(|| {
                    Failure::new(Kind::Protocol, "the agent's answer ended before its task did")
                });
                failure.subject.task_id = reply.and_then(Reply::into_task).map(|task| task.id.to_string());
                Err(failure)
            }
        }
    }

    /// Tells where a task stands, once its artifacts have been shown.
    pub(crate) fn of(&self, task: &Task, out: &mut Output) -> Result<Status, Failure> {
        out.end_line()?;
        if let Some(trace) = task.metadata.get(TRACE_ID_EXTENSION).and_then(|trace| trace.as_str()) {
            note(format_args!("trace {}", shell_word(trace)));
        }
        let said = Some(task.status.text()).filter(|text| !text.is_empty()).map(|text| format!(": {text}"));
        let tell =
            |what| note(format_args!("task {} {what}{}", task.id, said.as_deref().unwrap_or_default()));
        let again = format!("weave call {} {}", self.target, self.capability);
        let status = match task.status.state {
            TaskState::Completed => {
                show_last_words(task, out)?;
                let notices =
                    task.status.message.iter().flat_map(|last| &last.parts).filter(|part| part.is_notice());
                notices.filter_map(Part::text).for_each(note);
                Status::Done
            }
            TaskState::InputRequired => {
                tell("waits for input");
                note(format_args!(
                    "  to answer: {again} --task-id {} --text ANSWER",
                    shell_word(task.id.as_str())
                ));
                Status::Waiting
            }
            TaskState::AuthRequired => {
                let message = task.status.message.as_ref();
                match message.and_then(|note| note.metadata.get("approvalId")?.as_str()) {
                    Some(request) => {
                        tell("waits for approval");
                        self.tell_how_to_decide(request);
                    }
                    None => tell("waits for authorization"),
                }
                note(format_args!(
                    "  to send it more: {again} --task-id {} --text TEXT",
                    shell_word(task.id.as_str())
                ));
                Status::Waiting
            }
            state if !state.is_terminal() => Status::Done,
            ended => {
                tell(match ended {
                    TaskState::Canceled => "was canceled",
                    TaskState::Rejected => "was rejected",
                    _ => "failed",
                });
                Status::Failed
            }
        };
        out.json(task).map(|()| status)
    }

    fn tell_how_to_decide(&self, request: &str) {
        let (target, id) = (self.target, shell_word(request));
        note("  it goes on by itself once an approver has decided");
        note(format_args!("  an approver sees it with: weave approvals list {target}"));
        note(format_args!("  and decides with: weave approvals approve {target} {id}"));
        note("  (or reject, or request-changes --feedback TEXT)");
    }
}

/// The peer chooses a task's ID, and the user will paste it into a shell.
fn shell_word(word: &str) -> &str {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
    if is_plain { word } else { "ID" }
}
