//! What makes a request invalid whichever binding brought it.

use serde_json::Value;

use crate::{
    Data, Error, ErrorKind, Message, Metadata, Part, PushConfig, Request, Role, SendMessage,
    id_rule::check_id, model::MAX_DEPTH,
};

/// Parts, lists and metadata are held as trees. So many take about the room of the largest text.
const MAX_ITEMS: usize = 20_000;

impl Request {
    /// Checks required members and limits. The error names the member at fault.
    pub fn validate(&self) -> Result<(), Error> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => check_send(send),
            Self::GetTask(get) => check_id("id", get.id.as_str()).and(check_history(get.history_length)),
            Self::CancelTask(cancel) => {
                check_id("id", cancel.id.as_str()).and(check_items(values_in(&cancel.metadata)))
            }
            Self::SubscribeToTask(subscribe) => check_id("id", subscribe.id.as_str()),
            Self::ListTasks(list) if list.page_size.is_some_and(|size| !(1..=100).contains(&size)) => {
                Err(Error::invalid_field("pageSize", "must be from 1 to 100"))
            }
            Self::ListTasks(list) => {
                list.context_id.iter().try_for_each(|id| check_id("contextId", id.as_str()))?;
                check_history(list.history_length)
            }
            Self::CreatePushConfig(config) => {
                check_id("taskId", config.task_id.as_ref().map_or("", |id| id.as_str()))
                    .and(check_push(config))
            }
            Self::GetPushConfig(name) | Self::DeletePushConfig(name) => {
                check_id("taskId", name.task_id.as_str()).and(check_id("id", &name.id))
            }
            Self::ListPushConfigs(list) if list.page_size.is_some_and(|size| size < 0) => {
                Err(Error::invalid_field("pageSize", "must not be negative"))
            }
            Self::ListPushConfigs(list) => check_id("taskId", list.task_id.as_str()),
            Self::Custom(custom) if !custom.params.values().all(|value| fits(value, MAX_DEPTH - 1)) => {
                Err(too_deep("params"))
            }
            Self::GetAgentCard | Self::GetExtendedAgentCard(_) | Self::Custom(_) => Ok(()),
        }
    }
}

impl Part {
    /// Whether its values nest shallowly enough for any peer to read them back.
    pub fn is_within_depth_limit(&self) -> bool {
        self.unparsed_data().is_none_or(Data::is_within_depth_limit) && self.metadata.is_within_depth_limit()
    }
}

impl Metadata {
    /// Whether its values nest shallowly enough for any peer to read them back.
    pub fn is_within_depth_limit(&self) -> bool {
        self.values().all(|value| fits(value, MAX_DEPTH - 1))
    }
}

fn check_send(send: &SendMessage) -> Result<(), Error> {
    check_message(&send.message)?;
    send.configuration.task_push_notification_config.iter().try_for_each(check_push)?;
    if !send.metadata.is_within_depth_limit() {
        return Err(too_deep("metadata"));
    }
    let Message { parts, metadata, extensions, reference_task_ids, .. } = &send.message;
    let listed = extensions.len() + reference_task_ids.len() + send.configuration.accepted_output_modes.len();
    let in_parts: usize = parts.iter().map(|part| 1 + values_in(&part.metadata)).sum();
    check_items(listed + in_parts + values_in(metadata) + values_in(&send.metadata))?;
    check_history(send.configuration.history_length)
}

fn check_items(items: usize) -> Result<(), Error> {
    if items > MAX_ITEMS {
        let problem = format!(
            "the request has over {MAX_ITEMS} parts and metadata values; put bulk data in one data part"
        );
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    Ok(())
}

fn values_in(metadata: &Metadata) -> usize {
    fn count(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(count).sum(),
            Value::Object(members) => members.values().map(count).sum(),
            _ => 0,
        }
    }
    metadata.values().map(count).sum()
}

fn check_push(config: &PushConfig) -> Result<(), Error> {
    if config.url.is_empty() {
        return Err(Error::invalid_field("url", "is required"));
    }
    if config.id.is_empty() { Ok(()) } else { check_id("id", &config.id) }
}

fn check_message(message: &Message) -> Result<(), Error> {
    if *message == Message::default() {
        return Err(Error::invalid_field("message", "is required"));
    }
    check_id("message.messageId", &message.message_id)?;
    message.task_id.iter().try_for_each(|id| check_id("message.taskId", id.as_str()))?;
    message.context_id.iter().try_for_each(|id| check_id("message.contextId", id.as_str()))?;
    if message.role != Role::User {
        return Err(Error::invalid_field("message.role", "must be ROLE_USER"));
    }
    if message.parts.is_empty() {
        return Err(Error::invalid_field("message.parts", "needs at least one part"));
    }
    if let Some(index) = message.parts.iter().position(|part| !part.is_within_depth_limit()) {
        return Err(too_deep(format!("message.parts[{index}]")));
    }
    if !message.metadata.is_within_depth_limit() {
        return Err(too_deep("message.metadata"));
    }
    Ok(())
}

fn check_history(length: Option<i32>) -> Result<(), Error> {
    match length {
        Some(..0) => Err(Error::invalid_field("historyLength", "must not be negative")),
        _ => Ok(()),
    }
}

fn too_deep(field: impl Into<String>) -> Error {
    Error::invalid_field(field, format!("nests deeper than {MAX_DEPTH} levels"))
}

fn fits(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
        Value::Object(members) => depth > 0 && members.values().all(|member| fits(member, depth - 1)),
        _ => true,
    }
}
