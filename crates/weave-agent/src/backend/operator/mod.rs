//! The operations of operators, who see and steer every owner's tasks.

mod erase;
mod inspect;
mod list;
mod record;

use std::sync::Arc;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Error, ErrorKind, Message, async_trait};
use weave_client::{
    approvals::check_id,
    operator::{CANCEL, ERASE, INSPECT, LIST, NamedTask, READ_PAYLOADS, RERUN},
};
use weave_guard::{Asker, Operations, Owner, Subject, Target, observe::TraceScope};
use weave_id::Principal;
use weave_tasks::log::Head;

use self::{
    inspect::{failed_step, summary},
    record::ActionRecord,
};
use super::TaskBackend;

/// Their names say where they read or write, and not what. Another way through the code must not get their results.
const REDONE_STEPS: [&str; 3] = ["memory ", "get ", "follow "];

/// Who the operators are. A broad policy allows any operation, so these lists hold beside it.
#[derive(Default)]
pub(crate) struct Operators {
    pub(crate) listed: Vec<Principal>,
    pub(crate) payload_readers: Vec<Principal>,
}

/// Serves the operators' methods.
pub(crate) struct OperatorService(pub(crate) Arc<TaskBackend>);

/// The task that a request names, or why there is none. Only a permitted caller is told why.
struct Found(Result<Head, Error>);

impl Operators {
    fn objection_to(&self, caller: &Owner, method: &str) -> Option<&'static str> {
        if !caller.is_any_of(&self.listed) {
            return Some("the caller is not listed under `tasks.operators`");
        }
        (method == READ_PAYLOADS && !caller.is_any_of(&self.payload_readers))
            .then_some("the caller is not listed under `tasks.payload_readers`")
    }
}

#[async_trait]
impl Operations for OperatorService {
    fn methods(&self) -> &'static [&'static str] {
        &[LIST, INSPECT, READ_PAYLOADS, CANCEL, RERUN, ERASE]
    }

    /// Policy is shown the capability and the owner of a task that is named.
    async fn target(&self, caller: &Owner, request: &CustomRequest) -> Result<Target, Error> {
        let method = request.method();
        let objection = self.0.operators.objection_to(caller, method);
        if objection.is_some() || [LIST, ERASE].contains(&method) {
            let mut arguments = request.params::<Value>()?;
            // A context ID is its caller's text, which the record of this decision would keep after the erasure.
            arguments.pointer_mut("/of/context").into_iter().for_each(|context| *context = true.into());
            return Ok(Target::new(Subject::new(method, arguments)).with_objection(objection));
        }
        let NamedTask { id } = request.params()?;
        check_id("id", id.as_str())?;
        let found = self.0.engine.find(&id).await;
        if let (Ok(_), Some(scope)) = (&found, TraceScope::current()) {
            scope.note_task(&id);
        }
        let (capability, owner) = found.as_ref().ok().map(|head| (head.action(), caller_of(head))).unzip();
        let arguments = json!({"id": id, "capability": capability, "owner": owner});
        Ok(Target::new(Subject::new(method, arguments)).with_attachment(Found(found)))
    }

    async fn serve(&self, asker: Asker<'_>, request: CustomRequest) -> Result<Value, Error> {
        let (backend, method) = (self.0.clone(), request.method());
        let record = ActionRecord::new(asker, method);
        let Some(Found(found)) = asker.attachments().get() else {
            return match method {
                LIST => Ok(json!(backend.list_all(request.params()?).await?)),
                _ => Ok(json!(backend.erase(request.params()?, record).await?)),
            };
        };
        let head = found.clone()?;
        let record = record.about(&head);
        match method {
            INSPECT => Ok(json!(backend.inspect(&head, false).await?)),
            READ_PAYLOADS => {
                record.around(async move { backend.inspect(&head, true).await }).await.map(|it| json!(it))
            }
            CANCEL => record.around(async move { backend.cancel_any(&head).await }).await,
            _ => record.around(async move { backend.rerun(&head).await }).await,
        }
    }
}

/// The caller that started a task, without the person for whom it did.
fn caller_of(head: &Head) -> String {
    head.owner().parse::<Owner>().map_or_else(|_| head.owner().into(), |owner| owner.caller().to_string())
}

fn user_of(head: &Head) -> Option<weave_id::User> {
    head.owner().parse::<Owner>().ok()?.user().cloned()
}

impl TaskBackend {
    async fn cancel_any(&self, head: &Head) -> Result<Value, Error> {
        let reason = Message::agent("an operator has canceled the task");
        self.engine.cancel(head.owner(), head.id(), Some(reason)).await?;
        Ok(json!(summary(&self.engine.find(head.id()).await?)))
    }

    async fn rerun(&self, head: &Head) -> Result<Value, Error> {
        if !self.worker().is_journaled() {
            let problem = "this agent's tasks are run by another program, and have no journal to go on from";
            return Err(Error::new(ErrorKind::UnsupportedOperation, problem));
        }
        let failed_step = failed_step(self.engine.steps(head).await?);
        Ok(json!(summary(&self.engine.rerun(head, failed_step, &REDONE_STEPS).await?)))
    }
}
