//! An agent's answer, taken from wherever A2A lets the agent put it.

use serde_json::{Value, json};

use crate::{Content, Message, Part, Reply, Role, Task, TaskState, WEAVE_EXTENSION};

const NOTICE: &str = "notice";

impl Part {
    /// Whether Google ADK marks it as a model's reasoning, which is no part of an answer.
    pub fn is_thought(&self) -> bool {
        self.metadata.get("adk_thought") == Some(&Value::Bool(true))
    }

    /// Text that Weave adds to a status to tell of the task. It is no part of an answer.
    pub fn notice(text: impl Into<String>) -> Self {
        let mut part = Self::from(text.into());
        part.metadata.insert(WEAVE_EXTENSION.into(), json!({NOTICE: true}));
        part
    }

    /// Whether it is a [notice](Self::notice).
    pub fn is_notice(&self) -> bool {
        self.metadata.get(WEAVE_EXTENSION).is_some_and(|ours| ours[NOTICE] == true)
    }

    /// Whether it could be part of an answer: it is no thought, notice or empty text.
    pub fn has_content(&self) -> bool {
        !self.is_thought() && !self.is_notice() && self.text() != Some("")
    }
}

impl Task {
    /// The pieces of its answer, in order: those of all its artifacts, then those of its status message if it
    /// has completed. Beside artifacts with text or data, that message's text is a remark on them and is left out.
    ///
    /// Neighbouring text parts with the same file name, or none, make one piece, and [thoughts](Part::is_thought) make none.
    pub fn answer(&self) -> Vec<Part> {
        let mut answer: Vec<_> = self.artifacts.iter().flat_map(|it| pieces(&it.parts, "")).collect();
        let is_file = |piece: &&Part| piece.text().is_none() && piece.unparsed_data().is_none();
        let is_text_a_remark = has_content(answer.iter().filter(|piece| !is_file(piece)));
        let of_artifacts = answer.len();
        let last_words = self.status.message.iter().filter(|_| self.status.state == TaskState::Completed);
        for piece in last_words.flat_map(Message::pieces) {
            let is_known = || answer[..of_artifacts].iter().any(|known| known.content == piece.content);
            if !(is_text_a_remark && piece.text().is_some() || is_known()) {
                answer.push(piece);
            }
        }
        without_blanks(answer)
    }

    /// Its whole [answer](Self::answer) as one value: null for no piece, and an array for several.
    /// Text is a string, data is itself, and a file is its part in A2A's JSON form.
    pub fn output(&self) -> Value {
        value_of(self.answer())
    }

    /// Whether it has completed with no answer in its artifacts or its status.
    pub fn lacks_answer(&self) -> bool {
        let last_words = self.status.message.iter().flat_map(|message| &message.parts);
        let parts = self.artifacts.iter().flat_map(|artifact| &artifact.parts).chain(last_words);
        self.status.state == TaskState::Completed && !has_content(parts)
    }

    /// If it [lacks an answer](Self::lacks_answer), makes the agent's last message since the caller's its
    /// status message. Some agents answer only in the history. A Weave agent has only progress there.
    pub fn promote_last_message(&mut self) {
        if self.lacks_answer() {
            let mut replies = self.history.iter().rev().take_while(|message| message.role == Role::Agent);
            let last = replies.find(|message| has_content(&message.parts)).cloned();
            self.status.message = last.or(self.status.message.take());
        }
    }
}

impl Reply {
    /// The pieces of the task's [answer](Task::answer), or of the message.
    pub fn answer(&self) -> Vec<Part> {
        match self {
            Self::Task(task) => task.answer(),
            Self::Message(message) => without_blanks(message.pieces()),
        }
    }

    /// The whole answer as [one value](Task::output).
    pub fn output(&self) -> Value {
        value_of(self.answer())
    }
}

impl Message {
    fn pieces(&self) -> Vec<Part> {
        pieces(&self.parts, "\n")
    }
}

fn pieces(parts: &[Part], between_texts: &str) -> Vec<Part> {
    let mut pieces: Vec<Part> = Vec::new();
    for part in parts.iter().filter(|part| !part.is_thought() && !part.is_notice()) {
        let before = pieces.last_mut().filter(|it| part.filename == it.filename);
        match (before.map(|before| &mut before.content), part.text()) {
            (Some(Content::Text(text)), Some(more)) => text.extend([between_texts, more]),
            _ => pieces.push(part.clone()),
        }
    }
    pieces
}

fn has_content<'a>(parts: impl IntoIterator<Item = &'a Part>) -> bool {
    parts.into_iter().any(Part::has_content)
}

/// Agents often close an artifact with an empty chunk. Empty text is an answer only if there is no other.
fn without_blanks(mut pieces: Vec<Part>) -> Vec<Part> {
    match has_content(&pieces) {
        true => pieces.retain(|piece| piece.text() != Some("")),
        false => pieces.truncate(1),
    }
    pieces
}

fn value_of(answer: Vec<Part>) -> Value {
    let value = |piece: Part| match piece.content {
        Content::Text(text) => text.into(),
        _ => piece.data().unwrap_or_else(|| json!(piece)),
    };
    match <[Part; 1]>::try_from(answer) {
        Ok([only]) => value(only),
        Err(none) if none.is_empty() => Value::Null,
        Err(several) => several.into_iter().map(value).collect(),
    }
}
