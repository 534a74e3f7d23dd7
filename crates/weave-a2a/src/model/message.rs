use serde_json::Value;

use super::scalar::random_id;
use crate::{
    ContextId, Data, Error, Metadata, Part, TaskId,
    json::{enumeration, plainly_optional, record},
};

const SKILL_KEY: &str = "skillId";

enumeration! {
    /// Who wrote a message.
    pub enum Role {
        /// Not stated, which is invalid in a request.
        #[default]
        Unspecified = 0 as "ROLE_UNSPECIFIED",
        /// The client.
        User = 1 as "ROLE_USER",
        /// The server.
        Agent = 2 as "ROLE_AGENT",
    }
}

record! {
    /// One turn of a conversation.
    pub struct Message {
        always {
            /// Chosen by the writer, and not necessarily unique.
            #[serde(alias = "message_id")]
            message_id: String,
            /// Who wrote it.
            role: Role,
            /// What it says.
            parts: Vec<Part>,
        }
        when_set {
            /// The conversation that it belongs to.
            #[serde(alias = "context_id")]
            context_id: Option<ContextId>,
            /// The task that it continues.
            #[serde(alias = "task_id")]
            task_id: Option<TaskId>,
            /// Free-form members.
            metadata: Metadata,
            /// URIs of the extensions that contributed to it.
            extensions: Vec<String>,
            /// Related tasks.
            #[serde(alias = "reference_task_ids")]
            reference_task_ids: Vec<TaskId>,
        }
    }
}

plainly_optional!(Option<Message>);

impl Message {
    /// Refuses a follow-up that names another skill than its task's, whose rules it has not passed.
    pub fn check_follow_up(&self, skill: &str) -> Result<(), Error> {
        match self.skill()? {
            Some(named) if named != skill => Err(Error::invalid_field(
                "message.metadata.skillId",
                format!("the task belongs to `{skill}`"),
            )),
            _ => Ok(()),
        }
    }

    /// A client's message with one part and a fresh ID.
    pub fn user(part: impl Into<Part>) -> Self {
        Self { message_id: random_id(), role: Role::User, parts: vec![part.into()], ..Self::default() }
    }

    /// A server's message with one part and a fresh ID.
    pub fn agent(part: impl Into<Part>) -> Self {
        Self { role: Role::Agent, ..Self::user(part) }
    }

    /// Names the skill that should handle it, in `metadata.skillId`.
    pub fn with_skill(mut self, skill: impl Into<String>) -> Self {
        self.metadata.insert(SKILL_KEY.into(), Value::String(skill.into()));
        self
    }

    /// Makes it continue a task.
    pub fn with_task(mut self, task: TaskId) -> Self {
        self.task_id = Some(task);
        self
    }

    /// Places it in a conversation.
    pub fn with_context(mut self, context: ContextId) -> Self {
        self.context_id = Some(context);
        self
    }

    /// The skill that it names. Anything but a string there is an error, lest it pick the default.
    pub fn skill(&self) -> Result<Option<&str>, Error> {
        match self.metadata.get(SKILL_KEY) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(skill)) => Ok(Some(skill)),
            Some(_) => Err(Error::invalid_field("message.metadata.skillId", "expected a string")),
        }
    }

    /// Its text parts, one a line.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n")
    }

    /// Its first data part.
    pub fn data(&self) -> Option<Value> {
        self.parts.iter().find_map(Part::data)
    }

    /// The same with no tree made of it, and its numbers as they came.
    pub fn unparsed_data(&self) -> Option<&Data> {
        self.parts.iter().find_map(Part::unparsed_data)
    }

    /// Its first data part, else its text, else null.
    pub fn value(&self) -> Value {
        let has_text = || self.parts.iter().any(|part| part.text().is_some());
        self.data().or_else(|| has_text().then(|| self.text().into())).unwrap_or_default()
    }
}
