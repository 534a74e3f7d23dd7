//! Tools, such as an MCP server's, as the worker of an agent's tasks. Each tool is a skill.

mod offer;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;
use weave_a2a::{Content, Error, ErrorKind, Message, async_trait};
use weave_agent::{
    StartError,
    worker::{AgentParts, TaskRun, ToolSource, Work, Worker, WorkerFactory, skill_of},
};
use weave_authz::Arguments;
use weave_client::Requester;
use weave_guard::{Inbound, LiveDecision, SkillRule, Subject, Target, arguments_of, card::OwnCard};
use weave_tasks::{Origin, Outcome};

use self::offer::ToolOffer;
use crate::{Skill, settings::check_skills};

/// Covers a server that is still starting.
const OFFER_PATIENCE: Duration = Duration::from_secs(3);
const LISTING_INTERVAL: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// The tools behind a sidecar. Give it to [`AgentBuilder::worker`](weave_agent::AgentBuilder::worker).
#[derive(Debug, Clone)]
#[must_use]
pub struct ToolUpstream {
    source: Arc<dyn ToolSource>,
    skills: Vec<Skill>,
}

struct ToolWorker(Arc<Shared>);

struct Shared {
    settings: ToolUpstream,
    ourselves: Requester,
    /// What the card says whatever the tools are.
    base: Arc<OwnCard>,
    /// `None` until the tools have first been listed.
    offer: watch::Sender<Option<Arc<ToolOffer>>>,
    health: watch::Sender<Result<(), String>>,
    halted: CancellationToken,
}

struct ToolCall {
    shared: Arc<Shared>,
    tool: String,
    arguments: Value,
}

impl ToolUpstream {
    /// Offers all the tools of `source`, which need not be running yet.
    pub fn new(source: Arc<dyn ToolSource>) -> Self {
        Self { source, skills: Vec::new() }
    }

    /// Offers the tool of this name. Once any is given, the rest are not offered.
    pub fn skill(mut self, skill: Skill) -> Self {
        self.skills.push(skill);
        self
    }

    fn listed(&self, tool: &str) -> Option<&Skill> {
        self.skills.iter().find(|skill| skill.id() == tool)
    }
}

#[async_trait]
impl WorkerFactory for ToolUpstream {
    async fn prepare(&mut self) -> Result<(), StartError> {
        check_skills(&self.skills)
    }

    fn start(
        self: Box<Self>,
        AgentParts { outbound, card, records, .. }: AgentParts,
    ) -> Result<Arc<dyn Worker>, StartError> {
        let shared = Arc::new(Shared {
            settings: *self,
            base: Arc::new(OwnCard::new(card, outbound.identity().clone())),
            ourselves: Requester::new(outbound, records),
            offer: watch::Sender::default(),
            health: watch::Sender::new(Err("its tools have not been listed yet".into())),
            halted: CancellationToken::new(),
        });
        tokio::spawn(shared.halted.clone().run_until_cancelled_owned(shared.clone().watch_tools()));
        Ok(Arc::new(ToolWorker(shared)))
    }
}

#[async_trait]
impl Worker for ToolWorker {
    fn skills(&self) -> Vec<SkillRule> {
        self.0.settings.skills.iter().map(|skill| skill.rule.clone()).collect()
    }

    fn known_card(&self) -> Arc<OwnCard> {
        self.0.offer.borrow().as_ref().map_or(&self.0.base, |offer| &offer.card).clone()
    }

    async fn card(&self) -> Result<Arc<OwnCard>, Error> {
        Ok(self.0.offer().await?.card.clone())
    }

    /// The offer is taken once and attached, so that what policy decides on is what is then run.
    async fn target(&self, operation: &str, message: &Message) -> Target {
        let offer = self.0.offer().await;
        let known = offer.as_deref().ok();
        let tool = skill_of(message, known.and_then(ToolOffer::default_name)).unwrap_or(operation);
        let is_known = self.0.settings.listed(tool).is_some() || known.is_some_and(|offer| offer.has(tool));
        Target::new(Subject::new(tool, self.arguments(tool, message)))
            .with_known_action(is_known)
            .with_attachment(offer)
    }

    async fn admit(
        &self,
        inbound: &mut Inbound<'_>,
        _: &LiveDecision,
        _: &mut Vec<String>,
    ) -> Result<Option<Box<dyn Work>>, Error> {
        // Only a first message has one.
        let Some(offer) = inbound.detach::<Result<Arc<ToolOffer>, Error>>().transpose()? else {
            return Ok(None);
        };
        let Some((send, subject)) = inbound.first_send().zip(inbound.subject()) else { return Ok(None) };
        let (tool, arguments) = (offer.select(&send.message)?, subject.arguments.to_value().into_owned());
        self.0
            .settings
            .source
            .check(tool, &arguments)
            .map_err(|problem| Error::invalid_field("input", problem))?;
        check_parts(&send.message)?;
        Ok(Some(Box::new(ToolCall { shared: self.0.clone(), tool: tool.into(), arguments })))
    }

    fn arguments(&self, _: &str, message: &Message) -> Arguments {
        let data = message.unparsed_data().map(|_| arguments_of(message));
        data.filter(|data| !data.is_null()).unwrap_or_else(|| json!({}).into())
    }

    fn resume(&self, _: &Origin, _: bool) -> Result<Box<dyn Work>, &'static str> {
        Err("the call may have taken effect, so it is not made again")
    }

    fn begin(&self, origin: &Origin, _: Option<&RawValue>, _: bool) -> Result<Box<dyn Work>, &'static str> {
        let (settings, tool) = (&self.0.settings, &*origin.action);
        // If its entry was removed, its peer patterns cannot be checked.
        if !settings.skills.is_empty() && settings.listed(tool).is_none() {
            return Err("the sidecar no longer offers its skill");
        }
        let arguments = self.arguments(tool, &origin.message).to_value().into_owned();
        Ok(Box::new(ToolCall { shared: self.0.clone(), tool: tool.into(), arguments }))
    }

    async fn health(&self) -> Option<(&'static str, Result<(), String>)> {
        Some(("upstream", self.0.health.borrow().clone()))
    }

    async fn stop(&self) {
        self.halt();
    }

    fn halt(&self) {
        self.0.halted.cancel();
    }
}

impl Work for ToolCall {
    fn run(self: Box<Self>, task: TaskRun) -> BoxFuture<'static, Outcome> {
        let limit = self.timeout().map_or(CALL_TIMEOUT, |_| Duration::MAX);
        let Self { shared, tool, arguments } = *self;
        let requester = shared.ourselves.clone().for_task(task.parent_task(), shared.halted.clone());
        Box::pin(async move {
            let outcome = timeout(limit, shared.settings.source.run(&requester, &tool, arguments)).await;
            outcome.unwrap_or_else(|_| Outcome::failed(format!("the call did not finish within {limit:?}")))
        })
    }

    /// A tool takes no idempotency key, so a call that a crash cut short is not made again.
    fn is_durable(&self) -> bool {
        false
    }

    fn timeout(&self) -> Option<Duration> {
        self.shared.settings.listed(&self.tool)?.timeout
    }
}

impl Shared {
    async fn offer(&self) -> Result<Arc<ToolOffer>, Error> {
        let mut offers = self.offer.subscribe();
        let offer = timeout(OFFER_PATIENCE, offers.wait_for(Option::is_some)).await;
        let not_started = "the server behind the sidecar has not started; try again";
        (offer.ok().and_then(|offer| offer.ok()?.clone()))
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, not_started))
    }

    /// Logs only changes, so that a server that is slow to start does not fill the log.
    async fn watch_tools(self: Arc<Self>) {
        let (mut last, mut retry) = (None, FIRST_RETRY);
        loop {
            let listed = self.settings.source.tools(&self.ourselves).await;
            let health = listed.as_ref().map(drop).map_err(String::clone);
            match &listed {
                _ if last.as_ref() == Some(&listed) => {}
                Ok(tools) => {
                    let identity = self.ourselves.outbound().identity();
                    let offer = ToolOffer::new(tools, &self.settings.skills, self.base.unsigned(), identity);
                    tracing::info!(tools = offer.card.unsigned().skills.len(), "the upstream is up");
                    self.offer.send_replace(Some(Arc::new(offer)));
                }
                Err(problem) => tracing::warn!("{problem}; start it, or mend its entry in ai.mcp_servers"),
            }
            // Each try may start a process, so the pauses grow.
            let pause = if health.is_ok() { LISTING_INTERVAL } else { retry };
            retry = if health.is_ok() { FIRST_RETRY } else { (retry * 2).min(LISTING_INTERVAL) };
            self.health.send_modify(|known| *known = health);
            last = Some(listed);
            tokio::time::sleep(pause).await;
        }
    }
}

/// Refuses a part that the tool would never get.
fn check_parts(message: &Message) -> Result<(), Error> {
    let input = message.parts.iter().position(|part| matches!(part.content, Content::Data(_)));
    let is_blank = |index: usize| message.parts[index].text().is_some_and(|text| text.trim().is_empty());
    match (0..message.parts.len()).find(|index| Some(*index) != input && !is_blank(*index)) {
        Some(index) => Err(Error::invalid_field(
            format!("message.parts[{index}]"),
            "would not reach the tool; send its arguments as one data part",
        )),
        None => Ok(()),
    }
}
