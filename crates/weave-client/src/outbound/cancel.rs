//! One try at canceling a task's child, under the policy input that its call had.

use serde_json::Value;
use tokio::time::timeout;
use weave_a2a::{Client, Error, ErrorKind, ListTasks, Task, TaskId};
use weave_authz::Arguments;
use weave_guard::{
    Subject,
    chain::{Behalf, CHAIN_EXTENSION, task_alias},
};
use weave_id::SpiffeId;
use weave_tasks::Child;

use super::{Outbound, Shared, child::REQUEST_TIMEOUT};

/// A child is saved again with each write of its parent, so little of its input is kept.
const MAX_KEPT_ARGUMENT_BYTES: usize = 4 << 10;
const MAX_SEARCHED_PAGES: usize = 10;

/// The child that a send with this idempotency key starts.
pub(super) fn child_of(agent: &SpiffeId, subject: &Subject, key: &str) -> Child {
    let mut child = Child::new(agent.as_str(), &*subject.action, TaskId::default());
    (child.key, child.arguments) =
        (key.to_owned(), Some(abridged(&subject.arguments, MAX_KEPT_ARGUMENT_BYTES).into()));
    child
}

impl Outbound {
    /// Cancels a task's child, unless it is detached. It fails only if another try might help. `TaskNotFound` says
    /// that the send has not arrived, or not yet.
    pub async fn cancel_child(&self, child: &Child, behalf: Behalf) -> Result<(), Error> {
        if child.is_detached {
            return Ok(());
        }
        let canceled = timeout(REQUEST_TIMEOUT, self.find_and_cancel(child, behalf)).await;
        match canceled.map_err(|_| Error::new(ErrorKind::Unreachable, "no answer in time"))? {
            Err(error) if error.kind() == ErrorKind::TaskNotFound && !child.is_named() => Err(error),
            Err(error) if ends_cancel(&error) => Ok(()),
            outcome => outcome,
        }
    }

    async fn find_and_cancel(&self, child: &Child, behalf: Behalf) -> Result<(), Error> {
        let route = self.route(&child.agent).map_err(Error::internal)?;
        let arguments = child.arguments.clone().unwrap_or_default().into();
        let stored = Subject { action: child.action.as_str().into(), arguments, behalf };
        let options = super::CallOptions { subject: Some(stored.clone()), ..Default::default() };
        let (target, client) = (route.target.clone(), self.client_for(route, options));
        let task = if child.is_named() {
            child.task.clone()
        } else if self.0.is_built_on_weave(&target, &client).await? {
            task_alias(&child.key, stored.behalf.chain.first())
        } else {
            task_with_message(&client, &child.key).await?.id
        };
        self.0.subjects.remember_chain(&target, &task, stored);
        client.cancel_task(task).await.map(drop)
    }
}

impl Shared {
    /// Whether the agent is built on Weave, and so reads chains and finds a send by its idempotency key.
    pub(super) async fn is_built_on_weave(&self, agent: &SpiffeId, client: &Client) -> Result<bool, Error> {
        Ok(self.policy.roster().external(agent).is_none()
            && client.card().await?.extension(CHAIN_EXTENSION).is_some())
    }
}

/// Whether an agent's answer to a cancel says that another try would change nothing.
pub fn ends_cancel(error: &Error) -> bool {
    use ErrorKind::{MethodNotFound, TaskNotCancelable, TaskNotFound, UnsupportedOperation};
    matches!(error.kind(), MethodNotFound | TaskNotCancelable | TaskNotFound | UnsupportedOperation)
}

/// Finds the task that took a message. A call's message has its key for an ID, and most agents keep that message in the task's history.
pub async fn task_with_message(client: &Client, message_id: &str) -> Result<Task, Error> {
    use ErrorKind::{ConnectionLost, RateLimited, Unavailable, Unreachable, Untrusted};
    let mut list = ListTasks::default();
    (list.page_size, list.history_length) = (Some(100), Some(i32::MAX));
    for _ in 0..MAX_SEARCHED_PAGES {
        let page = match client.list_tasks(list.clone()).await {
            Ok(page) => page,
            Err(error)
                if matches!(
                    error.kind(),
                    ConnectionLost | RateLimited | Unavailable | Unreachable | Untrusted
                ) =>
            {
                return Err(error);
            }
            Err(_) => break,
        };
        let mut tasks = page.tasks.into_iter();
        if let Some(task) = tasks.find(|task| task.history.iter().any(|said| said.message_id == message_id)) {
            return Ok(task);
        }
        list.page_token = page.next_page_token;
        if list.page_token.is_empty() {
            break;
        }
    }
    Err(Error::task_not_found())
}

/// Of a large object the smallest members are kept, since those are what rules compare.
pub(super) fn abridged(arguments: &Arguments, mut room: usize) -> Value {
    let (arguments, size) = (arguments.to_value(), |value: &Value| value.to_string().len());
    if size(&arguments) <= room {
        return arguments.into_owned();
    }
    let Some(members) = arguments.as_object() else { return Value::Null };
    let mut members: Vec<_> =
        members.iter().map(|(name, value)| (name.len() + size(value), name, value)).collect();
    members.sort_by_key(|(size, ..)| *size);
    let kept = members.into_iter().map_while(|(size, name, value)| {
        room = room.checked_sub(size)?;
        Some((name.clone(), value.clone()))
    });
    Value::Object(kept.collect())
}
