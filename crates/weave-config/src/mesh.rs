use std::{collections::HashSet, net::SocketAddr};

use weave_agent::{
    ReplayReport,
    mesh::{MeshBuilder, MeshError, RunningMesh},
};

use crate::{Agent, SetupError, replay_check};

/// Several agents in one process. They call each other by name with no socket, each under its own identity and policy.
///
/// ```no_run
/// # use {weave_agent::{Capability, Result}, weave_config::{Agent, Mesh}};
/// # async fn serve(draft: Capability, revise: Capability) -> Result<()> {
/// Mesh::new()
///     .member(Agent::from_file("writer.yaml")?.capability(draft))
///     .internal(Agent::from_file("editor.yaml")?.capability(revise))
///     .run()
///     .await
/// # }
/// ```
#[derive(Debug, Default)]
#[must_use = "a mesh does nothing until it is started or run"]
pub struct Mesh {
    members: Vec<(Agent, Reach)>,
    builder: MeshBuilder,
}

#[derive(Debug)]
enum Reach {
    Everyone,
    Members,
}

impl Mesh {
    /// A mesh with no members yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an agent that remote peers can reach too: on its own port, or on [that of the mesh](Self::listen).
    pub fn member(mut self, agent: Agent) -> Self {
        self.members.push((agent, Reach::Everyone));
        self
    }

    /// Adds an agent that only other members can reach. It can still call remote peers.
    pub fn internal(mut self, agent: Agent) -> Self {
        self.members.push((agent, Reach::Members));
        self
    }

    /// Serves the members on this one port in place of their `server.host` and `server.port`.
    /// See [`MeshBuilder::listen`].
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { builder: self.builder.listen(address), ..self }
    }

    /// Loads each member's policy, identity and store, and only then starts them all.
    pub async fn start(self) -> Result<RunningMesh, SetupError> {
        Ok(self.prepare().await?.start().await?)
    }

    /// [Checks the open tasks](Agent::check_replay) of each member, and gives the reports by name.
    pub async fn check_replay(self) -> Result<Vec<(String, ReplayReport)>, SetupError> {
        let mut builder = self.builder;
        for (agent, _) in self.members {
            let name = agent.config().name().to_owned();
            let agent = agent.builder_for_replay().await;
            builder = builder
                .internal(agent.map_err(|error| SetupError::Member { name, source: Box::new(error) })?);
        }
        Ok(builder.check_replay().await?)
    }

    /// Serves until SIGINT or SIGTERM, then drains and stops.
    ///
    /// It logs as the first member's `observability.logging` says, unless a `tracing` subscriber is installed.
    /// With `WEAVE_CHECK_REPLAY=1` it prints the result of [`check_replay`](Self::check_replay) instead.
    pub async fn run(self) -> weave_agent::Result<()> {
        if replay_check::is_asked_for() {
            return replay_check::conclude(&Box::pin(self.check_replay()).await?);
        }
        if let Some((first, _)) = self.members.first() {
            first.config().install_logging();
        }
        let outcome = async { self.prepare().await?.run().await.map_err(SetupError::from) }.await;
        crate::logs::flush().await;
        Ok(outcome?)
    }

    async fn prepare(self) -> Result<MeshBuilder, SetupError> {
        let Self { members, mut builder } = self;
        let mut names = HashSet::new();
        #[cfg(feature = "prometheus")]
        let mut metrics_listeners = std::collections::HashMap::new();
        for (agent, reach) in members {
            let name = agent.config().name().to_owned();
            // Left to the builder, this would first show as a store that is in use.
            if !names.insert(name.clone()) {
                return Err(MeshError::DuplicateName(name).into());
            }
            let prepared = async {
                #[cfg(feature = "prometheus")]
                let agent = agent.sharing_metrics(&mut metrics_listeners).await?;
                agent.builder().await
            };
            let agent =
                prepared.await.map_err(|error| SetupError::Member { name, source: Box::new(error) })?;
            builder = match reach {
                Reach::Everyone => builder.member(agent),
                Reach::Members => builder.internal(agent),
            };
        }
        Ok(builder)
    }
}
