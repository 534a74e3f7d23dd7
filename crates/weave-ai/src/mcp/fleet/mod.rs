//! Every tool that a requester may call: those of configured servers, and the capabilities of peers.

mod following;
mod opening;
mod outcome;
mod peers;
mod pending;
mod signer;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use moka::sync::Cache;
use serde_json::{Map, Value, json};
use weave_agent::{FoundCapability, NonAgentCall, Requester, Search};

pub(super) use self::outcome::{
    AT_WORK, Answer, Outcome, PeerTask, Question, Wait, raw, rpc_error, tool_error,
};
use self::{outcome::PeerCall, peers::Peers};
use super::{
    Called, ServerTools,
    message::{INTERNAL_ERROR, INVALID_PARAMS, RpcError},
    relay::refuse_marks,
};
use crate::{
    AiErrorKind, Tools,
    tools::{Catalogue, Offer, offers_of_agents},
};

const MAX_TOOLS: usize = 1024;
const MAX_NAME_CHARACTERS: usize = 128;
/// Of the schemas of all listings that are remembered.
const REMEMBERED_BYTES: u64 = 16 << 20;
const REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);

pub(super) struct Fleet {
    servers: Vec<Arc<ServerTools>>,
    tools: Tools,
    /// What each scope was last shown. It only gives names their meaning: policy decides each call afresh.
    listed: Cache<Arc<str>, Arc<Catalogue>>,
    pub(super) peers: Peers,
}

/// A call of a tool whose name is understood.
#[derive(Clone)]
pub(super) enum Target {
    Server { server: Arc<ServerTools>, tool: String, arguments: Value },
    Peer(PeerCall),
}

impl Fleet {
    pub(super) fn new(servers: Vec<ServerTools>, tools: Tools) -> Self {
        let weight = |_: &Arc<str>, catalogue: &Arc<Catalogue>| {
            let sizes = catalogue.0.iter().map(|tool| 1024 + tool.schema.whole.to_string().len());
            (256 + sizes.sum::<usize>()).try_into().unwrap_or(u32::MAX)
        };
        let listed =
            Cache::builder().max_capacity(REMEMBERED_BYTES).weigher(weight).time_to_idle(REMEMBERED_FOR);
        Self {
            servers: servers.into_iter().map(Arc::new).collect(),
            listed: listed.eviction_policy(moka::policy::EvictionPolicy::lru()).build(),
            peers: Peers::new(tools.call_timeout, false),
            tools,
        }
    }

    /// For a client that has our own identity.
    pub(super) fn for_one_client(search: Search, call_timeout: Duration) -> Self {
        Self {
            peers: Peers::new(call_timeout, true),
            ..Self::new(Vec::new(), Tools { search, ..Tools::default() })
        }
    }

    pub(super) fn server(&self, name: &str) -> Option<&Arc<ServerTools>> {
        self.servers.iter().find(|server| server.name() == name)
    }

    /// MCP's definitions. A server or an agent that does not answer is left out.
    pub(super) async fn list(&self, requester: &Requester) -> Result<Vec<Map<String, Value>>, RpcError> {
        Ok(self.gather(requester).await?.1)
    }

    /// A name that was listed keeps its meaning until the next listing, and one that was not is looked for.
    /// The error is the call's answer.
    pub(super) async fn find(
        &self,
        requester: &Requester,
        name: String,
        arguments: Value,
    ) -> Result<Target, Answer> {
        let catalogue = match self.listed.get(&scope_of(requester)).filter(|it| it.get(&name).is_some()) {
            Some(catalogue) => catalogue,
            None => match self.of_named_server(requester, &name).await {
                Some((server, tool)) => return Ok(Target::Server { server, tool, arguments }),
                None => self.gather(requester).await.map_err(Err)?.0,
            },
        };
        let of_server = |server: &str, tool: &str| Some((self.server(server)?.clone(), tool.to_owned()));
        let found = match catalogue.get(&name).map(|tool| (&tool.offer, &tool.schema)) {
            Some((Offer { agent_id: Some(agent), capability, .. }, schema)) => {
                let agent = agent.parse().map_err(|_| Err(no_such_tool()))?;
                return match schema.unwrap(arguments.clone()) {
                    Ok(input) => Ok(Target::Peer(PeerCall { agent, capability: capability.clone(), input })),
                    Err(problem) => {
                        let reason = "the arguments do not fit the tool's schema";
                        requester
                            .refuse(
                                &NonAgentCall::to("CallTool", agent, capability).arguments(arguments),
                                reason,
                            )
                            .await;
                        Err(Ok(tool_error(format!("not called: {reason}: {problem}"))))
                    }
                };
            }
            Some((offer, _)) => of_server(&offer.owner, &offer.capability),
            // The client is told what it would be at that server's own path, such as policy's reason.
            None => name.split_once("__").and_then(|(server, tool)| of_server(server, tool)),
        };
        if let Some((server, tool)) = found {
            return Ok(Target::Server { server, tool, arguments });
        }
        let name: String = name.chars().take(MAX_NAME_CHARACTERS).collect();
        if let Ok(attempt) = NonAgentCall::new("CallTool", "tools", "not.offered", &name) {
            requester.refuse(&attempt.arguments(arguments), "the tool was not offered").await;
        }
        Err(Err(no_such_tool()))
    }

    /// Tries the call once.
    pub(super) async fn call(&self, requester: &Requester, target: Target, wait: &Wait) -> Outcome {
        let (server, tool, arguments) = match target {
            Target::Server { server, tool, arguments } => (server, tool, arguments),
            Target::Peer(call) => return Box::pin(self.peers.call(requester, call, wait)).await,
        };
        match server.call(requester, &tool, arguments, wait.for_person, wait.progress.clone()).await {
            Ok(Called::Result(result)) => Outcome::Over(Ok(result)),
            Ok(Called::Pending(pending)) => Outcome::Unsent(pending.to_string()),
            Err(error) => {
                tracing::info!(server = server.name(), kind = ?error.kind(), detail = error.detail(), "a tool call failed");
                Outcome::Over(match error.kind() {
                    AiErrorKind::Invalid => Err(RpcError::new(INVALID_PARAMS, error.message())),
                    // The server itself has answered with an error, and not with a result.
                    AiErrorKind::Failed => Err(RpcError::new(INTERNAL_ERROR, error.message())),
                    _ => Ok(tool_error(error.message())),
                })
            }
        }
    }

    /// Asks only the server that `name` starts with, so that another which hangs does not hold the call up.
    async fn of_named_server(&self, requester: &Requester, name: &str) -> Option<(Arc<ServerTools>, String)> {
        let is_named = |server: &&Arc<ServerTools>| {
            name.strip_prefix(server.name()).is_some_and(|it| it.starts_with("__"))
        };
        let server = self.servers.iter().find(is_named)?;
        let tools = server.list(requester).await.ok()?;
        let mut offers = tools.iter().map(|tool| Offer::new(server.name(), None, capability_of(tool)));
        offers.find(|offer| offer.name == name).map(|offer| (server.clone(), offer.capability))
    }

    async fn gather(
        &self,
        requester: &Requester,
    ) -> Result<(Arc<Catalogue>, Vec<Map<String, Value>>), RpcError> {
        refuse_marks(&self.tools).map_err(|error| RpcError::new(INTERNAL_ERROR, error.message()))?;
        let agents = async {
            match requester.task() {
                Some(task) => requester.outbound().callable_by(task.clone(), &self.tools.search).await,
                None => requester.outbound().callable(&self.tools.search).await,
            }
        };
        let asking =
            async { futures::join!(agents, join_all(self.servers.iter().map(|it| it.list(requester)))) };
        let failed =
            |error| RpcError::new(INTERNAL_ERROR, format!("{}; try again", outcome::describe(&error)));
        let (agents, listings) = requester.unless_ended(asking).await.map_err(failed)?;
        let mut given = Vec::new();
        for (server, listing) in self.servers.iter().map(|server| server.name()).zip(listings) {
            let tools =
                listing.inspect_err(|error| tracing::warn!(server, %error, "a tool server is left out"));
            given.extend(tools.into_iter().flatten().map(|tool| (server, tool)));
        }
        let offers = given.iter().map(|(server, tool)| Offer::new(server, None, capability_of(tool)));
        let catalogue =
            Arc::new(Catalogue::of(offers.chain(offers_of_agents(agents.map_err(failed)?)), MAX_TOOLS));
        self.listed.insert(scope_of(requester), catalogue.clone());

        let definitions = catalogue.0.iter().map(|tool| {
            let Offer { name, owner, agent_id, capability, description, .. } = &tool.offer;
            let is_it = |(server, tool): &(&str, Map<_, _>)| {
                server == owner && tool.get("name").is_some_and(|it| it == capability)
            };
            let mut definition = match given.iter().position(is_it).filter(|_| agent_id.is_none()) {
                Some(index) => given.swap_remove(index).1,
                None => Map::from_iter([
                    ("description".into(), description.as_str().into()),
                    ("inputSchema".into(), tool.schema.schema.clone()),
                ]),
            };
            definition.insert("name".into(), name.as_str().into());
            definition
        });
        let definitions = definitions.collect();
        Ok((catalogue, definitions))
    }
}

impl Target {
    /// The same for the same call.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Server { server, tool, arguments } => {
                outcome::canonical(json!([server.name(), tool, arguments]))
            }
            Self::Peer(call) => call.name(),
        }
    }
}

/// What one requester's state is filed under, apart from any other's: its owner, and its task.
pub(super) fn scope_of(requester: &Requester) -> Arc<str> {
    let task = requester.task().map_or("", |task| task.run.task_id().as_str());
    [task, " ", requester.owner()].concat().into()
}

/// Enough of a definition to name it. Its server checks the arguments.
fn capability_of(tool: &Map<String, Value>) -> FoundCapability {
    let mut capability = FoundCapability::default();
    capability.name = tool.get("name").and_then(Value::as_str).unwrap_or_default().into();
    capability.input_schema = Some(json!({"type": "object"}));
    capability
}

fn no_such_tool() -> RpcError {
    RpcError::new(INVALID_PARAMS, "there is no such tool for this caller")
}
