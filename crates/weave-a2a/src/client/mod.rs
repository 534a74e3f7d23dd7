mod answer;
mod endpoint;
#[cfg(feature = "grpc")]
mod grpc;
mod jsonrpc;
mod patience;
mod remote;
mod rest;
mod resume;
mod unusable;
mod v0_3;

use std::{sync::Arc, time::Duration};

pub use endpoint::{Binding, InterfacePort};
pub use patience::Patience;
pub use remote::{HttpClient, Remote, RemoteSettings, Repeat};

use crate::{
    Activation, AgentCard, Call, CancelTask, CustomRequest, Error, EventStream, GetTask, Handler,
    ListPushConfigs, ListTasks, PushConfig, PushConfigName, PushConfigPage, Reply, Request, Response,
    SendMessage, Task, TaskId, TaskPage, TraceContext,
};

/// Typed calls to one agent, through any [`Handler`] that needs no proof of who calls.
#[derive(Clone)]
pub struct Client {
    handler: Arc<dyn Handler<()>>,
    call: Call<()>,
    patience: Duration,
}

/// Makes a request and takes the one kind of response that fits it.
macro_rules! ask {
    ($client:ident, $request:expr, $kind:ident) => {
        match $client.ask($request).await? {
            Response::$kind(answer) => Ok(answer),
            _ => Err(Error::invalid_response("the answer does not fit the request")),
        }
    };
}

impl Client {
    /// A client of `handler`, usually a [`Remote`].
    pub fn new(handler: impl Handler<()>) -> Self {
        Self { handler: Arc::new(handler), call: Call::default(), patience: Duration::ZERO }
    }

    /// A client that, when the agent says that it is over its limit, waits as told and asks again, for up
    /// to `patience` a request. A wait that does not fit is not begun. By default there is none, and
    /// [`Handler::handle`] never waits, so that a proxy passes the refusal on.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// A client whose sends carry this key, so that repeating one, even from another process, gives the
    /// same task. Without it a [`Remote`] makes a key for each send.
    pub fn with_idempotency_key(&self, key: impl Into<String>) -> Self {
        let mut client = self.clone();
        client.call.idempotency_key = Some(key.into());
        client
    }

    /// A client that asks for these extensions. Keep a clone of `extensions` to see which were taken up.
    pub fn with_extensions(&self, extensions: Activation) -> Self {
        let mut client = self.clone();
        client.call.extensions = extensions;
        client
    }

    /// A client whose requests are children of this span.
    pub fn with_trace(&self, parent: TraceContext) -> Self {
        let mut client = self.clone();
        client.call.trace = Some(parent);
        client
    }

    /// The agent's card as it is for us.
    pub async fn extended_card(&self) -> Result<Arc<AgentCard>, Error> {
        ask!(self, Request::GetExtendedAgentCard(Default::default()), Card)
    }

    /// The agent's public card.
    pub async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        ask!(self, Request::GetAgentCard, Card)
    }

    /// Sends a message and, unless it says otherwise, waits until the task ends or needs something.
    pub async fn send_message(&self, send: impl Into<SendMessage>) -> Result<Reply, Error> {
        ask!(self, Request::SendMessage(send.into()), Reply)
    }

    /// Sends a message and streams the task's events until it ends or needs input.
    pub async fn send_streaming_message(&self, send: impl Into<SendMessage>) -> Result<EventStream, Error> {
        ask!(self, Request::SendStreamingMessage(send.into()), Stream)
    }

    /// Reads a task.
    pub async fn get_task(&self, get: impl Into<GetTask>) -> Result<Task, Error> {
        ask!(self, Request::GetTask(get.into()), Task)
    }

    /// Lists our tasks at the agent.
    pub async fn list_tasks(&self, list: ListTasks) -> Result<TaskPage, Error> {
        ask!(self, Request::ListTasks(list), Tasks)
    }

    /// Cancels a task.
    pub async fn cancel_task(&self, cancel: impl Into<CancelTask>) -> Result<Task, Error> {
        ask!(self, Request::CancelTask(cancel.into()), Task)
    }

    /// Has the task's later events posted to a webhook. The answer has the config's ID.
    pub async fn create_push_config(
        &self,
        task: TaskId,
        mut config: PushConfig,
    ) -> Result<PushConfig, Error> {
        config.task_id = Some(task);
        ask!(self, Request::CreatePushConfig(config), PushConfig)
    }

    /// Reads a push config.
    pub async fn get_push_config(&self, name: PushConfigName) -> Result<PushConfig, Error> {
        ask!(self, Request::GetPushConfig(name), PushConfig)
    }

    /// Lists a task's push configs.
    pub async fn list_push_configs(&self, list: impl Into<ListPushConfigs>) -> Result<PushConfigPage, Error> {
        ask!(self, Request::ListPushConfigs(list.into()), PushConfigs)
    }

    /// Deletes a push config, if there is one of that name.
    pub async fn delete_push_config(&self, name: PushConfigName) -> Result<(), Error> {
        self.ask(Request::DeletePushConfig(name)).await.map(drop)
    }

    /// Calls a method that A2A does not define. It is never repeated if the agent may have acted on it.
    pub async fn custom<T: serde::de::DeserializeOwned>(&self, request: CustomRequest) -> Result<T, Error> {
        let result = ask!(self, Request::Custom(request), Custom)?;
        serde_path_to_error::deserialize(result).map_err(|error| {
            Error::invalid_response(format!("the answer does not fit the request at `{}`", error.path()))
        })
    }

    /// Streams the task as it stands, then its events until it ends. A 0.3 agent may leave out the task.
    pub async fn subscribe(&self, task: TaskId) -> Result<EventStream, Error> {
        ask!(self, Request::SubscribeToTask(task.into()), Stream)
    }

    /// Streams exactly the events after `sequence`, even if the task has ended.
    pub async fn subscribe_after(&self, task: TaskId, sequence: u64) -> Result<EventStream, Error> {
        let mut client = self.clone();
        client.call.last_event_id = Some(sequence);
        client.subscribe(task).await
    }

    async fn ask(&self, request: Request) -> Result<Response, Error> {
        let mut call = self.call.clone();
        if self.patience.is_zero() {
            return self.handler.handle(call, request).await;
        }
        // The refusal may have met the repeat of a send whose first answer was lost.
        if request.as_send().is_some() {
            call.idempotency_key.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
        }
        let mut patience = Patience::new(self.patience);
        loop {
            match self.handler.handle(call.clone(), request.clone()).await {
                Err(error) => tokio::time::sleep(patience.pause_after(&error).ok_or(error)?).await,
                answered => return answered,
            }
        }
    }
}

#[crate::async_trait]
impl Handler<()> for Client {
    async fn handle(&self, call: Call<()>, request: Request) -> Result<Response, Error> {
        self.handler.handle(call, request).await
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
