//! Tells a caller who asks for it which trace its task is in.

use futures::StreamExt;
use weave_a2a::{Reply, Response, TRACE_ID_EXTENSION, Task, Update};
use weave_guard::Owner;
use weave_tasks::Engine;

use super::{TaskBackend, TaskExecutor};
use crate::admission::StoredAdmission;

impl TaskBackend {
    pub(super) async fn with_trace_id(&self, owner: Owner, mut response: Response) -> Response {
        match response {
            Response::Reply(Reply::Task(ref mut task)) | Response::Task(ref mut task) => {
                add(&self.engine, &owner, task).await;
                response
            }
            Response::Stream(events) => {
                let engine = self.engine.clone();
                Response::Stream(Box::pin(events.then(move |mut event| {
                    let (engine, owner) = (engine.clone(), owner.clone());
                    async move {
                        if let Ok(Update::Task(task)) = event.as_mut().map(|event| &mut event.update) {
                            add(&engine, &owner, task).await;
                        }
                        event
                    }
                })))
            }
            other => other,
        }
    }
}

/// The request has been acted on, so a failure here must not fail it.
async fn add(engine: &Engine<TaskExecutor>, owner: &Owner, task: &mut Task) {
    let origin = engine.origin(owner.as_str(), &task.id).await;
    if let Ok(stored) = origin.and_then(|origin| StoredAdmission::of(&origin)) {
        task.metadata.insert(TRACE_ID_EXTENSION.into(), stored.trace.trace_id().to_string().into());
    }
}
