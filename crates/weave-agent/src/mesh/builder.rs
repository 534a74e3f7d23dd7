use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    net::SocketAddr,
};

use http::Uri;
use weave_transport::{Listener, SharedPort};

use super::{MeshError, RunningMesh, wiring::Wiring};
use crate::{AgentBuilder, ReplayReport, RunningAgent, StartError, running::StopSignals};

/// Agents that are to run in this process, and call each other by name with no socket.
///
/// Being a member grants nothing. Each keeps its own identity, policy, audit log and store.
#[derive(Debug, Default)]
#[must_use = "a mesh does nothing until it is started or run"]
pub struct MeshBuilder {
    members: Vec<Member>,
    address: Option<SocketAddr>,
}

#[derive(Debug)]
struct Member {
    agent: AgentBuilder,
    is_internal: bool,
}

impl MeshBuilder {
    /// A mesh with no members yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an agent that remote peers can reach too: on its own port, or on [that of the mesh](Self::listen).
    pub fn member(mut self, agent: AgentBuilder) -> Self {
        self.members.push(Member { agent, is_internal: false });
        self
    }

    /// Adds an agent that only other members can reach. It can still call remote peers.
    pub fn internal(mut self, agent: AgentBuilder) -> Self {
        self.members.push(Member { agent, is_internal: true });
        self
    }

    /// Serves the members on this one port in place of their own, each under its own identity.
    ///
    /// A Weave client gets the member that it expects. Another client gets the one whose public URL has the host
    /// that it names in SNI, or else the first.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Starts, and serves [until a signal](RunningMesh::run_until_signal).
    pub async fn run(self) -> Result<(), MeshError> {
        // Caught first, so that a signal sent as soon as a port is open still drains.
        let signals = StopSignals::catch().map_err(|error| MeshError::Process(StartError::Signals(error)))?;
        signals.stop(&self.start().await?.agents).await;
        Ok(())
    }

    /// [Checks the open tasks](AgentBuilder::check_replay) of each member, and gives the reports by name.
    pub async fn check_replay(self) -> Result<Vec<(String, ReplayReport)>, MeshError> {
        let names =
            self.members.iter().map(|member| (member.name().to_owned(), member.agent.identity.id().clone()));
        let (names, mut reports) = (HashMap::from_iter(names), Vec::new());
        for Member { mut agent, .. } in self.members {
            agent.roster = agent.roster.with_neighbours(names.clone());
            let name = agent.profile.name.clone();
            reports.push((name.clone(), agent.check_replay().await.map_err(blame(&name))?));
        }
        Ok(reports)
    }

    /// Starts every member, or leaves none running.
    pub async fn start(mut self) -> Result<RunningMesh, MeshError> {
        self.check()?;
        let (outside, shared) = match self.address {
            Some(address) => self.share(address).await.map(|(outside, port)| (outside, Some(port)))?,
            None => (self.bind_each().await?, None),
        };
        for member in &mut self.members {
            member.agent.prepare().await.map_err(blame(member.name()))?;
        }
        let mut wiring = Wiring::default();
        let inside: Vec<_> = self.members.iter().map(|member| wiring.add(&member.agent)).collect();
        let names: Vec<_> = self.members.iter().map(|member| member.name().to_owned()).collect();
        let mut assembled = Vec::new();
        for ((member, outside), name) in self.members.into_iter().zip(&outside).zip(&names) {
            match wiring.assemble(member.agent, outside.as_ref()) {
                Ok(parts) => assembled.push(parts),
                Err(error) => {
                    // They may have taken up stored tasks already.
                    assembled.iter().for_each(|parts| parts.backend.halt());
                    return Err(blame(name)(error));
                }
            }
        }
        let agents = (assembled.into_iter().zip(inside).zip(outside))
            .map(|((parts, inside), outside)| RunningAgent::serving(parts, inside, outside))
            .collect();
        shared.into_iter().for_each(SharedPort::open);
        Ok(RunningMesh { names, agents })
    }

    fn check(&self) -> Result<(), MeshError> {
        let ports = self.exposed().map(|agent| agent.address).filter(|address| address.port() != 0);
        if self.members.is_empty() {
            Err(MeshError::Empty)
        } else if let Some(name) = repeated(self.members.iter().map(Member::name)) {
            Err(MeshError::DuplicateName(name.to_owned()))
        } else if let Some(id) = repeated(self.members.iter().map(|member| member.agent.identity.id())) {
            Err(MeshError::DuplicateId(id.clone()))
        } else if let (Some(address), None) = (repeated(ports), self.address) {
            Err(MeshError::DuplicateAddress(address))
        } else {
            Ok(())
        }
    }

    fn exposed(&self) -> impl Iterator<Item = &AgentBuilder> {
        self.members.iter().filter_map(Member::exposed)
    }

    async fn bind_each(&self) -> Result<Vec<Option<Listener>>, MeshError> {
        let mut listeners = Vec::new();
        for member in &self.members {
            listeners.push(match member.exposed() {
                Some(agent) => Some(agent.bind().await.map_err(blame(member.name()))?),
                None => None,
            });
        }
        Ok(listeners)
    }

    async fn share(&self, address: SocketAddr) -> Result<(Vec<Option<Listener>>, SharedPort), MeshError> {
        let first = self.exposed().next().ok_or(MeshError::AllInternal(address))?;
        let mut port = (SharedPort::bind(address, first.server_settings.clone()).await)
            .map_err(|error| MeshError::Process(StartError::Listen(address, error)))?;
        let mut seat = |agent: &AgentBuilder| {
            // A URL that does not parse is refused when its agent starts.
            let url = agent.public_url.as_ref().and_then(|url| url.parse::<Uri>().ok());
            port.listener(
                agent.identity.clone(),
                url.as_ref().and_then(Uri::host),
                agent.server_settings.clone(),
            )
        };
        let listeners = self.members.iter().map(|member| member.exposed().map(&mut seat)).collect();
        Ok((listeners, port))
    }
}

impl Member {
    fn name(&self) -> &str {
        &self.agent.profile.name
    }

    fn exposed(&self) -> Option<&AgentBuilder> {
        (!self.is_internal).then_some(&self.agent)
    }
}

fn blame(name: &str) -> impl FnOnce(StartError) -> MeshError {
    move |source| MeshError::Member { name: name.to_owned(), source }
}

fn repeated<T: Copy + Eq + Hash>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    items.find(|item| !seen.insert(*item))
}
