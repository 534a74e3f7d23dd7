//! The protocol's messages in their 1.0 form. Serde reads and writes them as ProtoJSON.

mod answer;
mod card;
mod data;
mod event;
mod message;
mod part;
mod push;
mod request;
mod scalar;
mod security;
mod task;

pub use card::{
    AgentCapabilities, AgentCard, AgentExtension, AgentInterface, AgentProvider, AgentSkill, CardSignature,
};
pub use data::Data;
pub(crate) use data::{MAX_DEPTH, NESTED_JSON_KEY};
pub use event::{ArtifactUpdate, Event, Reply, StatusUpdate, Update};
pub use message::{Message, Role};
pub use part::{Content, Part};
pub use push::{PushAuthentication, PushConfig, PushConfigPage};
pub use request::{
    CancelTask, GetExtendedAgentCard, GetTask, ListPushConfigs, ListTasks, PushConfigName, SendConfiguration,
    SendMessage, SubscribeToTask, TaskPage,
};
pub use scalar::{ContextId, Metadata, Secret, TaskId, Timestamp};
pub use security::{
    ApiKeyScheme, HttpAuthScheme, MutualTlsScheme, OAuth2Scheme, OAuthFlow, OAuthFlows, OpenIdConnectScheme,
    Scopes, SecurityRequirement, SecurityScheme,
};
pub use task::{Artifact, Task, TaskState, TaskStatus};
