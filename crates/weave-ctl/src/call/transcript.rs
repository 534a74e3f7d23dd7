//! Shows a task as its events arrive: results on standard output, progress on standard error.

use serde::Serialize;
use weave::a2a::{Client, Content, Part, Reply, Task, TaskStatus, Update};

use crate::{
    failure::{Failure, Kind},
    output::{Output, note},
};

const MAX_KEPT_MIB: usize = 256;

/// Bounds what a command keeps of an agent's answers, to print at the end.
#[derive(Default)]
pub(crate) struct Allowance {
    spent_bytes: usize,
}

impl Allowance {
    pub(crate) fn spend(&mut self, answer: &impl Serialize) -> Result<(), Failure> {
        self.spent_bytes += serde_json::to_vec(answer).map_or(0, |json| json.len());
        if self.spent_bytes > MAX_KEPT_MIB << 20 {
            return Err(Failure::new(Kind::Protocol, format!("the agent sent more than {MAX_KEPT_MIB} MiB")));
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Transcript {
    reply: Option<Reply>,
    allowance: Allowance,
    /// The artifact whose text was printed last, which a further chunk continues.
    open_artifact: Option<String>,
}

impl Transcript {
    pub(crate) fn show(&mut self, update: Update, out: &mut Output) -> Result<(), Failure> {
        self.allowance.spend(&update)?;
        match &update {
            Update::Task(task) => {
                for artifact in &task.artifacts {
                    let unseen = artifact.parts.get(self.parts_seen(&artifact.artifact_id)..);
                    self.show_artifact(&artifact.artifact_id, unseen.unwrap_or_default(), out)?;
                }
                show_progress(&task.status);
            }
            Update::ArtifactUpdate(chunk) => {
                if !chunk.append {
                    self.open_artifact = None;
                }
                self.show_artifact(&chunk.artifact.artifact_id, &chunk.artifact.parts, out)?;
            }
            Update::StatusUpdate(update) => show_progress(&update.status),
            Update::Message(message) if self.reply.is_none() => show_parts(&message.parts, out)?,
            _ => {}
        }
        self.keep(update);
        Ok(())
    }

    /// Looks in the task's history if its answer is nowhere else.
    pub(crate) async fn find_answer(&mut self, client: &Client, out: &mut Output) -> Result<(), Failure> {
        let Some(task) = self.task().filter(|task| task.lacks_answer()) else { return Ok(()) };
        let task = client.with_answer(task.clone()).await?;
        self.show(Update::Task(task), out)
    }

    pub(crate) fn task(&self) -> Option<&Task> {
        match &self.reply {
            Some(Reply::Task(task)) => Some(task),
            _ => None,
        }
    }

    pub(crate) fn into_reply(self) -> Option<Reply> {
        self.reply
    }

    fn keep(&mut self, update: Update) {
        if let Some(Reply::Task(task)) = &mut self.reply {
            return task.apply(update);
        }
        // Some servers leave out the opening snapshot.
        let (id, context) = match update {
            Update::Task(task) => return self.reply = Some(Reply::Task(task)),
            Update::Message(message) => return self.reply = Some(Reply::Message(message)),
            Update::StatusUpdate(ref update) => (&update.task_id, &update.context_id),
            Update::ArtifactUpdate(ref update) => (&update.task_id, &update.context_id),
            _ => return,
        };
        let mut task = Task::new(id.clone(), context.clone(), TaskStatus::default());
        task.apply(update);
        self.reply = Some(Reply::Task(task));
    }

    fn parts_seen(&self, id: &str) -> usize {
        let Some(task) = self.task() else { return 0 };
        task.artifacts.iter().find(|known| known.artifact_id == id).map_or(0, |known| known.parts.len())
    }

    fn show_artifact(&mut self, id: &str, parts: &[Part], out: &mut Output) -> Result<(), Failure> {
        if !parts.is_empty() && self.open_artifact.as_deref() != Some(id) {
            out.end_line()?;
            self.open_artifact = Some(id.to_owned());
        }
        show_parts(parts, out)
    }
}

/// Shows what a completed task's answer has beyond its artifacts.
pub(super) fn show_last_words(task: &Task, out: &mut Output) -> Result<(), Failure> {
    let mut silent = task.clone();
    silent.status.message = None;
    let shown = silent.answer();
    for piece in task.answer().into_iter().filter(|piece| !shown.contains(piece)) {
        show_parts(&[piece], out)?;
        out.end_line()?;
    }
    Ok(())
}

fn show_parts(parts: &[Part], out: &mut Output) -> Result<(), Failure> {
    parts.iter().filter(|part| !part.is_thought()).try_for_each(|part| match &part.content {
        Content::Text(text) => out.text(text),
        Content::Data(_) => out.data(&part.data()),
        Content::Url(url) => out.line(url),
        _ => out.line(format_args!("[the file {:?}; --json gives its content]", part.filename)),
    })
}

/// What a settled task says is part of its conclusion.
fn show_progress(status: &TaskStatus) {
    let text = status.text();
    if !status.state.is_settled() && !text.is_empty() {
        note(format_args!("{}: {text}", status.state.to_string().to_lowercase()));
    }
}
