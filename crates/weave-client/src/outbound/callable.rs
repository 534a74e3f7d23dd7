//! Which capabilities of other agents we may call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::timeout;
use weave_a2a::{AgentCard, AgentSkill, ErrorKind};
use weave_guard::{Subject, card, is_undecided, patiently};
use weave_id::SpiffeId;

use super::{CallError, CallOptions, Outbound};
use crate::{FoundAgent, FoundCapability, HealthStatus, ParentTask, Search};

const MAX_AGENTS: usize = 256;
const MAX_CAPABILITIES: usize = 256;
const AGENTS_AT_ONCE: usize = 16;
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

impl Outbound {
    /// The capabilities that fit `search` and that policy at both ends lets us call, among
    /// the peers, the agents in this process and those at the hub. An agent that does not answer is left out.
    /// It is an error if a policy cannot decide.
    ///
    /// Each comes with its schemas, and each agent under the name that policy knows it by.
    pub async fn callable(&self, search: &Search) -> Result<Vec<FoundAgent>, CallError> {
        self.callable_for(search, &CallOptions { signed_in: self.1.clone(), ..CallOptions::default() }).await
    }

    /// What `parent` may call, within the rights of its chain.
    pub async fn callable_by(
        &self,
        parent: Arc<ParentTask>,
        search: &Search,
    ) -> Result<Vec<FoundAgent>, CallError> {
        self.callable_for(search, &CallOptions::unjournaled(Some(parent))).await
    }

    async fn callable_for(
        &self,
        search: &Search,
        options: &CallOptions,
    ) -> Result<Vec<FoundAgent>, CallError> {
        let ask = |(id, health): (SpiffeId, Option<HealthStatus>)| async move {
            match self.offer_of(&id, health, search, options).await {
                Err(error) if !is_for_want_of_a_decision(&error) => {
                    tracing::warn!(agent = %id, %error, "an agent is left out");
                    Ok(None)
                }
                offer => offer.map(Some),
            }
        };
        let offers = stream::iter(self.known_agents(search).await?).map(ask).buffered(AGENTS_AT_ONCE);
        let offers: Vec<_> = offers.try_collect().await?;
        Ok(offers.into_iter().flatten().filter(|agent| !agent.capabilities.is_empty()).collect())
    }

    /// Those that the operator named come first, so that a crowded hub cannot displace them.
    async fn known_agents(
        &self,
        search: &Search,
    ) -> Result<Vec<(SpiffeId, Option<HealthStatus>)>, CallError> {
        let roster = self.roster();
        let mut at_hub = BTreeMap::new();
        if self.0.settings.discovery.is_some() {
            match self.discover(&Search { include_schemas: false, ..search.clone() }).await {
                Ok(found) => at_hub.extend(found.into_iter().map(|agent| (agent.id, agent.health))),
                Err(error) if is_for_want_of_a_decision(&error) => return Err(error),
                Err(error) => tracing::warn!(%error, "the hub's agents are left out"),
            }
        }
        let mut known: Vec<_> =
            roster.named().into_iter().map(|id| (id.clone(), at_hub.remove(id))).collect();
        known.extend(at_hub.into_iter().map(|(id, health)| (id, Some(health))));
        known.retain(|(id, _)| {
            id != roster.own_id() && !roster.is_suspended(id) && search.admits_agent(&roster.name_of(id), id)
        });
        if known.len() > MAX_AGENTS {
            tracing::warn!(
                found = known.len(),
                "only the first {MAX_AGENTS} agents are asked; narrow the search"
            );
            known.truncate(MAX_AGENTS);
        }
        Ok(known)
    }

    async fn offer_of(
        &self,
        id: &SpiffeId,
        health: Option<HealthStatus>,
        search: &Search,
        options: &CallOptions,
    ) -> Result<FoundAgent, CallError> {
        let health = match health {
            Some(health) => health,
            None if search.health.is_empty() => HealthStatus::Healthy,
            None => in_time(self.health(id.as_str())).await?.status,
        };
        let mut agent =
            FoundAgent { name: self.0.policy.roster().name_of(id), ..FoundAgent::new(id.clone(), health) };
        if !search.health.is_empty() && !search.health.contains(&health) {
            return Ok(agent);
        }
        let route = self.route(id.as_str())?;
        let client = self.client_for(route, options.clone());
        // The extended card is what the callee's policy allows us. Without it, that policy speaks at the call.
        let card = match timeout(AGENT_TIMEOUT, client.extended_card()).await {
            Ok(Ok(card)) => card,
            Ok(Err(error)) if error.kind() == ErrorKind::Unreachable => return Err(error.into()),
            _ => in_time(client.card()).await?,
        };
        agent.description.clone_from(&card.description);
        let offered = card.skills.iter().map(|skill| capability(&card, skill));
        for capability in offered.filter(|it| search.admits_capability(it)).take(MAX_CAPABILITIES) {
            if self.could_call(id, &card, &capability.name, options).await? {
                agent.capabilities.push(capability);
            }
        }
        Ok(agent)
    }

    async fn could_call(
        &self,
        id: &SpiffeId,
        card: &AgentCard,
        name: &str,
        options: &CallOptions,
    ) -> Result<bool, CallError> {
        if options.rights(Some(name)).is_err() {
            return Ok(false);
        }
        let empty = if card::takes_text(card, name) { json!("") } else { json!({}) };
        let subject =
            Subject { action: name.into(), arguments: empty.into(), behalf: options.behalf(self.id()) };
        // As the call itself will be made.
        let operation = if options.parent_task.is_some() { "SendStreamingMessage" } else { "SendMessage" };
        let live = self.0.decision(id, operation, Some(&subject), options.scope());
        Ok(match options.parent_task {
            Some(_) => patiently(|| live.could_allow()).await?,
            None => live.could_allow().await?,
        })
    }
}

async fn in_time<T, E: Into<CallError>>(asking: impl Future<Output = Result<T, E>>) -> Result<T, CallError> {
    timeout(AGENT_TIMEOUT, asking).await.map_err(|_| CallError::TimedOut(AGENT_TIMEOUT))?.map_err(Into::into)
}

fn is_for_want_of_a_decision(error: &CallError) -> bool {
    matches!(error, CallError::Unreachable(cause) | CallError::RateLimited(cause) if is_undecided(cause))
}

fn capability(card: &AgentCard, skill: &AgentSkill) -> FoundCapability {
    let schema = |name| card::schema(card, &skill.id, name).filter(|it| !it.is_null()).cloned();
    FoundCapability {
        name: skill.id.clone(),
        description: skill.description.clone(),
        tags: skill.tags.clone(),
        input_schema: schema("inputSchema"),
        output_schema: schema("outputSchema"),
    }
}
