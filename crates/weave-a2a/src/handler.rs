use std::sync::Arc;

use async_trait::async_trait;
use futures::{future::BoxFuture, stream::BoxStream};

use crate::{
    Activation, AgentCard, CancelTask, CustomRequest, Error, ErrorKind, Event, GetExtendedAgentCard, GetTask,
    ListPushConfigs, ListTasks, PushConfig, PushConfigName, PushConfigPage, Reply, SendMessage,
    SubscribeToTask, Task, TaskId, TaskPage, TraceContext,
};

/// Anything that answers A2A requests: an engine, a guard around one, or a client of a remote agent.
///
/// `C` is who calls, in whatever form the handler demands as proof. All operations pass through one
/// method, so a wrapper cannot forget to check one.
#[async_trait]
pub trait Handler<C>: Send + Sync + 'static {
    /// Answers one request with the kind of [`Response`] that its variant names.
    async fn handle(&self, call: Call<C>, request: Request) -> Result<Response, Error>;
}

/// Written out, since `async fn` would put the inner future in a second box.
impl<C: Send + 'static, H: Handler<C> + ?Sized> Handler<C> for Arc<H> {
    fn handle<'a: 'f, 'f>(&'a self, call: Call<C>, request: Request) -> BoxFuture<'f, Result<Response, Error>>
    where
        Self: 'f,
    {
        (**self).handle(call, request)
    }
}

/// Events in order. An error is the last item.
pub type EventStream = BoxStream<'static, Result<Event, Error>>;

/// Who makes a request, and what travels beside it in headers.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Call<C> {
    /// The caller.
    pub caller: C,
    /// Makes a send safe to repeat: the same caller, key and content give the same task.
    pub idempotency_key: Option<String>,
    /// Makes a subscription start after this event, with no opening snapshot.
    pub last_event_id: Option<u64>,
    /// The extensions asked for, and where the handler notes those that it takes up.
    pub extensions: Activation,
    /// Whether the request came in A2A 0.3, whose webhooks expect that version too.
    pub is_v0_3: bool,
    /// The caller's span. A malformed `traceparent` counts as none.
    pub trace: Option<TraceContext>,
    /// Whether it has had [no turn](crate::Server::shed_load). Unless it starts no work, the answer is
    /// [`Error::overloaded`].
    pub is_shed: bool,
    /// The `Weave-User` header, which is the caller's claim about the person for whom it calls. An agent that does not
    /// know the header refuses such a request, as one of an unknown version.
    pub user: Option<http::HeaderValue>,
}

impl<C> Call<C> {
    /// A call with no headers.
    pub fn new(caller: C) -> Self {
        Self {
            caller,
            idempotency_key: None,
            last_event_id: None,
            extensions: Activation::default(),
            is_v0_3: false,
            trace: None,
            is_shed: false,
            user: None,
        }
    }

    /// The same call on behalf of another kind of caller, to pass to an inner handler.
    pub fn with_caller<D>(self, caller: D) -> Call<D> {
        self.replace_caller(caller).1
    }

    /// Like [`with_caller`](Self::with_caller), and gives the caller that it had.
    pub fn replace_caller<D>(self, new: D) -> (C, Call<D>) {
        let Self { caller, idempotency_key, last_event_id, extensions, is_v0_3, trace, is_shed, user } = self;
        (
            caller,
            Call { caller: new, idempotency_key, last_event_id, extensions, is_v0_3, trace, is_shed, user },
        )
    }
}

/// An operation with its parameters.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Request {
    /// Reads the public card. Gives [`Response::Card`].
    GetAgentCard,
    /// Gives [`Response::Reply`].
    SendMessage(SendMessage),
    /// Gives [`Response::Stream`].
    SendStreamingMessage(SendMessage),
    /// Gives [`Response::Task`].
    GetTask(GetTask),
    /// Gives [`Response::Tasks`].
    ListTasks(ListTasks),
    /// Gives [`Response::Task`].
    CancelTask(CancelTask),
    /// Gives [`Response::Stream`].
    SubscribeToTask(SubscribeToTask),
    /// Gives [`Response::PushConfig`].
    CreatePushConfig(PushConfig),
    /// Gives [`Response::PushConfig`].
    GetPushConfig(PushConfigName),
    /// Gives [`Response::PushConfigs`].
    ListPushConfigs(ListPushConfigs),
    /// Gives [`Response::Empty`].
    DeletePushConfig(PushConfigName),
    /// Gives [`Response::Card`].
    GetExtendedAgentCard(GetExtendedAgentCard),
    /// A method that A2A does not define. Gives [`Response::Custom`].
    Custom(CustomRequest),
}

impl Request {
    /// The A2A 1.0 method name, or the custom one.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::GetAgentCard => "GetAgentCard",
            Self::SendMessage(_) => "SendMessage",
            Self::SendStreamingMessage(_) => "SendStreamingMessage",
            Self::GetTask(_) => "GetTask",
            Self::ListTasks(_) => "ListTasks",
            Self::CancelTask(_) => "CancelTask",
            Self::SubscribeToTask(_) => "SubscribeToTask",
            Self::CreatePushConfig(_) => "CreateTaskPushNotificationConfig",
            Self::GetPushConfig(_) => "GetTaskPushNotificationConfig",
            Self::ListPushConfigs(_) => "ListTaskPushNotificationConfigs",
            Self::DeletePushConfig(_) => "DeleteTaskPushNotificationConfig",
            Self::GetExtendedAgentCard(_) => "GetExtendedAgentCard",
            Self::Custom(custom) => custom.method(),
        }
    }

    /// The existing task that the request is about.
    pub fn task_id(&self) -> Option<&TaskId> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => send.message.task_id.as_ref(),
            Self::GetTask(GetTask { id, .. })
            | Self::CancelTask(CancelTask { id, .. })
            | Self::SubscribeToTask(SubscribeToTask { id, .. }) => Some(id),
            Self::CreatePushConfig(config) => config.task_id.as_ref(),
            Self::GetPushConfig(name) | Self::DeletePushConfig(name) => Some(&name.task_id),
            Self::ListPushConfigs(list) => Some(&list.task_id),
            Self::GetAgentCard | Self::ListTasks(_) | Self::GetExtendedAgentCard(_) | Self::Custom(_) => None,
        }
    }

    /// The parameters, if this is either kind of send.
    pub fn as_send(&self) -> Option<&SendMessage> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => Some(send),
            _ => None,
        }
    }

    /// Whether the answer is a stream.
    pub fn is_streaming(&self) -> bool {
        matches!(self, Self::SendStreamingMessage(_) | Self::SubscribeToTask(_))
    }

    pub(crate) fn tenant_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::GetAgentCard | Self::Custom(_) => None,
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => Some(&mut send.tenant),
            Self::GetTask(GetTask { tenant, .. })
            | Self::ListTasks(ListTasks { tenant, .. })
            | Self::CancelTask(CancelTask { tenant, .. })
            | Self::SubscribeToTask(SubscribeToTask { tenant, .. })
            | Self::CreatePushConfig(PushConfig { tenant, .. })
            | Self::GetPushConfig(PushConfigName { tenant, .. })
            | Self::DeletePushConfig(PushConfigName { tenant, .. })
            | Self::ListPushConfigs(ListPushConfigs { tenant, .. })
            | Self::GetExtendedAgentCard(GetExtendedAgentCard { tenant }) => Some(tenant),
        }
    }
}

/// The answer to a [`Request`].
#[non_exhaustive]
pub enum Response {
    /// An agent's card.
    Card(Arc<AgentCard>),
    /// The answer to a send.
    Reply(Reply),
    /// Events as they happen.
    Stream(EventStream),
    /// One task.
    Task(Task),
    /// A page of tasks.
    Tasks(TaskPage),
    /// One push config.
    PushConfig(PushConfig),
    /// A page of push configs.
    PushConfigs(PushConfigPage),
    /// Success, with nothing to say.
    Empty,
    /// The result of a custom method.
    Custom(serde_json::Value),
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Card(card) => card.fmt(f),
            Self::Reply(reply) => reply.fmt(f),
            Self::Stream(_) => f.write_str("Stream(..)"),
            Self::Task(task) => task.fmt(f),
            Self::Tasks(page) => page.fmt(f),
            Self::PushConfig(config) => config.fmt(f),
            Self::PushConfigs(page) => page.fmt(f),
            Self::Empty => f.write_str("Empty"),
            Self::Custom(_) => f.write_str("Custom(..)"),
        }
    }
}

impl Error {
    /// The handler does not offer this operation.
    pub fn unsupported(request: &Request) -> Self {
        let kind = match request {
            Request::CreatePushConfig(_)
            | Request::GetPushConfig(_)
            | Request::ListPushConfigs(_)
            | Request::DeletePushConfig(_) => ErrorKind::PushNotificationNotSupported,
            _ => ErrorKind::UnsupportedOperation,
        };
        Self::new(kind, format!("this agent does not offer {}", request.operation()))
    }
}
