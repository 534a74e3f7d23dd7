mod info;
mod input;
mod registry;
mod worker;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use weave_a2a::Message;
use weave_authz::AuditLevel;
use weave_id::ParseError;

use self::registry::Registered;
pub use self::{info::CapabilityInfo, input::NoInput};
pub(crate) use self::{registry::Registry, worker::CapabilityWorker};
use crate::{Context, Result};

/// A handler with its input already parsed.
type Job = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<Value>> + Send + Sync>;
type Prepare = Box<dyn Fn(Value) -> Result<Job, weave_a2a::Error> + Send + Sync>;
type DirectReply = Box<dyn Fn(&Message) -> Option<Message> + Send + Sync>;

/// Something that an agent can do, with the rules for who may ask.
///
/// ```
/// use weave_agent::Capability;
///
/// let shout = Capability::new("shout", |_, text: String| async move { Ok(text.to_uppercase()) })
///     .description("Repeats the text, louder.")
///     .peer("spiffe://example.org/agent/*");
/// assert_eq!(shout.info().name(), "shout");
/// ```
pub struct Capability {
    pub(crate) info: CapabilityInfo,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_durable: bool,
    pub(crate) version: Option<String>,
    pub(crate) resumed_versions: Vec<String>,
    pub(crate) direct_reply: Option<DirectReply>,
    pub(crate) handoff: Option<Arc<crate::Handoff>>,
    /// Whether its input modes are its author's word, and not only what its input type implies.
    declares_input_modes: bool,
    prepare: Prepare,
    bad_pattern: Option<(String, ParseError)>,
}

/// A value that offers several capabilities. `#[capabilities]` implements it.
pub trait Capabilities {
    /// The capabilities, which share the value.
    fn into_capabilities(self) -> Vec<Capability>;
}

impl Capabilities for Vec<Capability> {
    fn into_capabilities(self) -> Vec<Capability> {
        self
    }
}

impl Capability {
    /// A capability that is open to whom policy allows.
    ///
    /// The input is the message's first data part, or its text if `I` is a string. It must fit the JSON
    /// Schema of `I`. The output becomes one artifact: text if it is a string, none if it is null, else data.
    pub fn new<I, O, F, Fut>(name: impl Into<String>, handler: F) -> Self
    where
        I: DeserializeOwned + JsonSchema + Send + Sync + 'static,
        O: Serialize + JsonSchema,
        F: Fn(Context, I) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let prepare = move |arguments: Value| {
            let (input, handler) = (input::parse::<I>(arguments)?, handler.clone());
            let job = move |context| {
                async move { Ok(serde_json::to_value(handler(context, input).await?)?) }.boxed()
            };
            Ok(Box::new(job) as Job)
        };
        let schemas = SchemaSettings::draft2020_12();
        let input_schema = schemas.clone().for_deserialize().into_generator().into_root_schema_for::<I>();
        let output_schema = schemas.for_serialize().into_generator().into_root_schema_for::<O>();
        Self {
            info: CapabilityInfo::new(name.into(), input_schema.to_value(), output_schema.to_value()),
            timeout: None,
            is_durable: false,
            version: None,
            resumed_versions: Vec::new(),
            direct_reply: None,
            handoff: None,
            declares_input_modes: false,
            prepare: Box::new(prepare),
            bad_pattern: None,
        }
    }

    /// Says what it does, on the card.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.info.description = description.into();
        self
    }

    /// Adds a keyword, on the card.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.info.tags.push(tag.into());
        self
    }

    /// Names the media types that it takes, on the card, in place of the one that its input type implies.
    ///
    /// A first message with a part that is not the input is refused, unless that part's type is named here. The
    /// handler then reads it from [`Context::message`]. For files, `image/*` and `*/*` stand for many.
    pub fn input_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.declares_input_modes = true;
        self.info.input_modes = modes.into_iter().map(Into::into).collect();
        self
    }

    /// Names the media types that it gives, on the card, in place of the one that its output type implies.
    pub fn output_modes(mut self, modes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.info.output_modes = modes.into_iter().map(Into::into).collect();
        self
    }

    /// Admits only callers that fit this [`PeerPattern`](weave_id::PeerPattern) or another one given.
    /// Policy must allow them too. With a pattern that does not parse, the agent does not start.
    pub fn peer(mut self, pattern: &str) -> Self {
        match pattern.parse() {
            Ok(pattern) => self.info.peers.push(pattern),
            Err(error) => self.bad_pattern = Some((pattern.to_owned(), error)),
        }
        self
    }

    /// Sets the level of its audit records.
    pub fn audit(mut self, level: AuditLevel) -> Self {
        self.info.audit_level = level;
        self
    }

    /// Makes it the one that runs when a message names none.
    pub fn as_default(mut self) -> Self {
        self.info.is_default = true;
        self
    }

    /// Lets its tasks survive crashes, deploys and long waits. The handler then runs again from its start and
    /// gets recorded results from its [`Context`], so it must do the same for the same results, and keep its
    /// effects in [steps](Context::step).
    pub fn durable(mut self) -> Self {
        self.is_durable = true;
        self
    }

    /// Names this form of a durable capability's code. A task goes on only at a process that has the version which it
    /// began under, or that [resumes](Self::resumes) it, and is held until there is one. A task that began under no
    /// version goes on anywhere.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Says that this code also fits the tasks of another [version](Self::version).
    pub fn resumes(mut self, version: impl Into<String>) -> Self {
        self.resumed_versions.push(version.into());
        self
    }

    /// Fails a task that has not ended after this long, waits and restarts included, and cancels its calls.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Answers the permitted messages for which `reply` gives one at once, with no task.
    pub fn direct_reply(
        mut self,
        reply: impl Fn(&Message) -> Option<Message> + Send + Sync + 'static,
    ) -> Self {
        self.direct_reply = Some(Box::new(reply));
        self
    }

    /// Runs it only for a handoff: with a one-shot token, two more decisions and its cost reserved.
    /// The agent needs an [authority](crate::AgentBuilder::authority).
    pub fn handoff(mut self, handoff: crate::Handoff) -> Self {
        self.handoff = Some(Arc::new(handoff));
        self
    }

    /// What is known about it.
    pub fn info(&self) -> &CapabilityInfo {
        &self.info
    }
}

impl std::fmt::Debug for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.info.fmt(f)
    }
}
