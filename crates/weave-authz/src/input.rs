use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weave_id::{SpiffeId, User};

use crate::{Arguments, Mode};

const PREVIEW_CHARACTERS: usize = 100;

/// Everything that policy may know about one operation. Cheap to clone.
///
/// It serializes to the document that Rego reads as `input`, with every key always present.
#[derive(Clone)]
pub struct PolicyInput {
    facts: Arc<Facts>,
    timestamp: Timestamp,
    mode: Mode,
    trace: Option<([u8; 16], [u8; 8])>,
    is_for_listing: bool,
    has_refusal_quota: bool,
}

/// Which end of a call is deciding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Direction {
    /// The callee, before it serves the call.
    Inbound,
    /// The caller, before it sends the call.
    Outbound,
}

/// An agent as our own configuration describes it, never as its card does. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct AgentInfo(Arc<Profile>);

impl PolicyInput {
    /// The input for `operation`. The action starts as the operation, and each agent's name as its whole ID.
    pub fn new(
        direction: Direction,
        caller: SpiffeId,
        callee: SpiffeId,
        operation: impl Into<String>,
    ) -> Self {
        let facts = Facts {
            direction,
            caller,
            callee,
            operation: operation.into(),
            action: None,
            agents: None,
            chain: Vec::new(),
            chain_attested_by: None,
            user: None,
            capabilities: Vec::new(),
            trust: None,
            message_preview: None,
            message_length: 0,
            arguments: None,
            resource: String::new(),
            context: Map::new(),
            task: None,
        };
        Self {
            facts: Arc::new(facts),
            timestamp: Timestamp::now(),
            mode: Mode::default(),
            trace: None,
            is_for_listing: false,
            has_refusal_quota: false,
        }
    }

    /// Names the capability that the operation concerns.
    #[must_use]
    pub fn with_action(self, action: impl Into<String>) -> Self {
        self.edited(|facts| facts.action = Some(action.into()))
    }

    /// Describes the caller and the callee.
    #[must_use]
    pub fn with_agents(self, source: AgentInfo, target: AgentInfo) -> Self {
        self.edited(|facts| facts.agents = Some((source, target)))
    }

    /// Keeps the first 100 characters of the message's text, and its length.
    #[must_use]
    pub fn with_message(mut self, text: &str) -> Self {
        self.set_message(text);
        self
    }

    /// The same, in place.
    pub fn set_message(&mut self, text: &str) {
        let end = text.char_indices().nth(PREVIEW_CHARACTERS).map_or(text.len(), |(end, _)| end);
        let facts = Arc::make_mut(&mut self.facts);
        facts.message_preview = (!text.is_empty()).then(|| text[..end].to_owned());
        facts.message_length = text.chars().count();
    }

    /// Shares the input that the handler will get.
    #[must_use]
    pub fn with_arguments(self, arguments: impl Into<Arguments>) -> Self {
        self.edited(|facts| facts.arguments = Some(arguments.into()))
    }

    /// What the operator granted the caller, and its trust score from 0 to 100.
    #[must_use]
    pub fn with_standing(self, capabilities: Vec<String>, trust: Option<u8>) -> Self {
        self.edited(|facts| (facts.capabilities, facts.trust) = (capabilities, trust))
    }

    /// On whose behalf the caller acts, origin first, and who vouches for an origin that signed nothing.
    #[must_use]
    pub fn with_chain(self, chain: Vec<SpiffeId>, attested_by: Option<SpiffeId>) -> Self {
        self.edited(|facts| (facts.chain, facts.chain_attested_by) = (chain, attested_by))
    }

    /// The person for whom the call is made, on the word of a listed gateway.
    #[must_use]
    pub fn with_user(self, user: Option<User>) -> Self {
        self.edited(|facts| facts.user = user)
    }

    /// The resource of a handoff.
    #[must_use]
    pub fn with_resource(self, resource: String) -> Self {
        self.edited(|facts| facts.resource = resource)
    }

    /// The context of a handoff.
    #[must_use]
    pub fn with_context(self, context: Map<String, Value>) -> Self {
        self.edited(|facts| facts.context = context)
    }

    /// Names the span in which the decision is made, for the audit log. A caller may choose its trace, so Rego is
    /// not shown it.
    #[must_use]
    pub fn with_trace(self, trace_id: [u8; 16], span_id: [u8; 8]) -> Self {
        Self { trace: Some((trace_id, span_id)), ..self }
    }

    /// Names the task of ours that the decision is about, or is made for, for the audit log. Rego is not shown it.
    #[must_use]
    pub fn with_task(self, task: &str) -> Self {
        self.edited(|facts| facts.task = Some(task.into()))
    }

    pub(crate) fn task(&self) -> Option<&str> {
        self.facts.task.as_deref()
    }

    /// Whether it holds anything of a caller's data.
    pub(crate) fn has_payload(&self) -> bool {
        self.unparsed_arguments().is_some_and(|arguments| !arguments.is_null())
            || self.message_length() > 0
            || !self.context().is_empty()
    }

    /// Tells the audit log that the decision only chooses what a list shows, and that nothing is called. Rego is
    /// not shown it.
    #[must_use]
    pub fn for_listing(self) -> Self {
        Self { is_for_listing: true, ..self }
    }

    /// Whether it is [for a list](Self::for_listing).
    pub fn is_for_listing(&self) -> bool {
        self.is_for_listing
    }

    /// The trace, in hex.
    pub fn trace_id(&self) -> Option<String> {
        self.trace.map(|(trace, _)| hex::encode(trace))
    }

    /// The span, in hex.
    pub fn span_id(&self) -> Option<String> {
        self.trace.map(|(_, span)| hex::encode(span))
    }

    pub(crate) fn trace(&self) -> (Option<TracePart<16>>, Option<TracePart<8>>) {
        self.trace.map(|(trace, span)| (TracePart(trace), TracePart(span))).unzip()
    }

    /// Which end is deciding.
    pub fn direction(&self) -> Direction {
        self.facts.direction
    }

    /// Who calls.
    pub fn caller(&self) -> &SpiffeId {
        &self.facts.caller
    }

    /// Who is called.
    pub fn callee(&self) -> &SpiffeId {
        &self.facts.callee
    }

    /// The caller's name, which is its whole ID unless it was described.
    pub fn caller_name(&self) -> &str {
        self.facts.agents.as_ref().map_or(self.caller().as_str(), |(source, _)| source.name())
    }

    /// The callee's name, which is its whole ID unless it was described.
    pub fn callee_name(&self) -> &str {
        self.facts.agents.as_ref().map_or(self.callee().as_str(), |(_, target)| target.name())
    }

    /// The A2A method name.
    pub fn operation(&self) -> &str {
        &self.facts.operation
    }

    /// The capability, or else the operation.
    pub fn action(&self) -> &str {
        self.facts.action.as_deref().unwrap_or(self.operation())
    }

    /// On whose behalf the caller acts, origin first.
    pub fn chain(&self) -> &[SpiffeId] {
        &self.facts.chain
    }

    /// Who vouches for an origin that signed nothing.
    pub fn chain_attested_by(&self) -> Option<&SpiffeId> {
        self.facts.chain_attested_by.as_ref()
    }

    /// The person for whom the call is made.
    pub fn user(&self) -> Option<&User> {
        self.facts.user.as_ref()
    }

    /// What the operator granted the caller.
    pub fn capabilities(&self) -> &[String] {
        &self.facts.capabilities
    }

    /// The operator's trust in the caller, from 0 to 100.
    pub fn trust(&self) -> Option<u8> {
        self.facts.trust
    }

    /// The start of the message's text: the caller's claim.
    pub fn message_preview(&self) -> Option<&str> {
        self.facts.message_preview.as_deref()
    }

    /// The length of the message's text in characters.
    pub fn message_length(&self) -> usize {
        self.facts.message_length
    }

    /// The capability's input: the caller's claim.
    pub fn arguments(&self) -> Option<&Value> {
        self.unparsed_arguments().map(Arguments::kept_value)
    }

    /// The same with no tree made of them, which would stay as long as the call is open.
    pub fn unparsed_arguments(&self) -> Option<&Arguments> {
        self.facts.arguments.as_ref()
    }

    /// The resource of a handoff, or else empty.
    pub fn resource(&self) -> &str {
        &self.facts.resource
    }

    /// The context of a handoff, or else empty.
    pub fn context(&self) -> &Map<String, Value> {
        &self.facts.context
    }

    /// When the decision is being made.
    pub fn timestamp(&self) -> std::time::SystemTime {
        self.timestamp.into()
    }

    /// The mode of the enforcer that asks.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Marks the input of a request that its caller can repeat at will. Past the caller's quota, a refusal is only
    /// counted in the audit log, and has a [wait](crate::Refusal::quota_wait). Policy does not see the mark.
    #[must_use]
    pub fn with_refusal_quota(self) -> Self {
        Self { has_refusal_quota: true, ..self }
    }

    pub(crate) fn has_refusal_quota(&self) -> bool {
        self.has_refusal_quota
    }

    /// The same facts at a new moment, without copying them.
    pub(crate) fn stamped(&self, mode: Mode) -> Self {
        self.stamped_at(mode, Timestamp::now())
    }

    pub(crate) fn stamped_at(&self, mode: Mode, timestamp: Timestamp) -> Self {
        Self { facts: Arc::clone(&self.facts), timestamp, mode, ..*self }
    }

    pub(crate) fn stamp(&self) -> Timestamp {
        self.timestamp
    }

    pub(crate) fn agents(&self) -> Option<&(AgentInfo, AgentInfo)> {
        self.facts.agents.as_ref()
    }

    fn edited(mut self, edit: impl FnOnce(&mut Facts)) -> Self {
        edit(Arc::make_mut(&mut self.facts));
        self
    }
}

impl fmt::Debug for PolicyInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyInput")
            .field("direction", &self.direction())
            .field("caller", self.caller())
            .field("callee", self.callee())
            .field("operation", &self.operation())
            .field("action", &self.action())
            .field("chain", &self.chain())
            .finish_non_exhaustive()
    }
}

impl AgentInfo {
    /// An agent with a name and nothing else.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Arc::new(Profile { name: name.into(), ..Profile::default() }))
    }

    /// The same agent under another name.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).name = name.into();
        self
    }

    /// Says what the agent does.
    #[must_use]
    pub fn with_description(mut self, description: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).description = description.into();
        self
    }

    /// Says where the agent is.
    #[must_use]
    pub fn with_url(mut self, url: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).url = url.into();
        self
    }

    /// Lists the capabilities that the agent offers.
    #[must_use]
    pub fn with_capabilities(mut self, capabilities: Vec<String>) -> Self {
        Arc::make_mut(&mut self.0).capabilities = capabilities;
        self
    }

    /// The name that policy knows the agent by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn offered(&self) -> &[String] {
        &self.0.capabilities
    }

    pub(crate) fn has_description_or_url(&self) -> bool {
        !self.0.description.is_empty() || !self.0.url.is_empty()
    }
}

/// Up to 16 bytes, which serialize in hex with no allocation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TracePart<const N: usize>([u8; N]);

impl<const N: usize> Serialize for TracePart<N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let digits = &mut [0; 32][..2 * N];
        hex::encode_to_slice(self.0, digits).map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(str::from_utf8(digits).unwrap_or_default())
    }
}

#[derive(Clone)]
struct Facts {
    direction: Direction,
    caller: SpiffeId,
    callee: SpiffeId,
    operation: String,
    action: Option<String>,
    agents: Option<(AgentInfo, AgentInfo)>,
    chain: Vec<SpiffeId>,
    chain_attested_by: Option<SpiffeId>,
    user: Option<User>,
    capabilities: Vec<String>,
    trust: Option<u8>,
    message_preview: Option<String>,
    message_length: usize,
    arguments: Option<Arguments>,
    resource: String,
    context: Map<String, Value>,
    task: Option<Box<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
struct Profile {
    name: String,
    description: String,
    url: String,
    capabilities: Vec<String>,
}
