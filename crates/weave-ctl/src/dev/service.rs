//! The commands that make up an agent: its own, and perhaps a sidecar. Each is restarted by itself.

use std::{ffi::OsString, iter, net::SocketAddr, path::Path, sync::Arc};

use tokio::sync::SetOnce;

use super::{
    environment::{self, Environment},
    plan::{Member, Plan},
    ready,
    session::Session,
    sources::Sources,
};
use crate::failure::Failure;

pub(super) struct Service<'a> {
    pub(super) label: String,
    pub(super) member: &'a Member,
    pub(super) command: Vec<OsString>,
    pub(super) environment: Environment,
    /// Where it is ready.
    pub(super) address: SocketAddr,
    /// Every port that it binds.
    pub(super) ports: Vec<SocketAddr>,
    /// Set when it is first ready.
    pub(super) was_ready: Arc<SetOnce<()>>,
    /// Its first start waits for this.
    pub(super) after: Option<Arc<SetOnce<()>>>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Agent,
    Upstream,
    Sidecar,
}

impl<'a> Service<'a> {
    pub(super) fn all_of(member: &'a Member, plan: &Plan, session: &Session, weave: &Path) -> Vec<Self> {
        let service = |role, environment, address, other_ports: &[Option<SocketAddr>]| Self {
            label: member.name.clone(),
            member,
            command: vec!["/bin/sh".into(), "-c".into(), member.run.clone().into()],
            environment,
            address,
            ports: iter::once(address).chain(other_ports.iter().flatten().copied()).collect(),
            was_ready: Arc::default(),
            after: None,
            role,
        };
        let identified = environment::of_agent(member, plan, &session.endpoint(&member.id));
        let Some(upstream) = &member.upstream else {
            return vec![service(Role::Agent, identified, member.address, &[member.metrics])];
        };
        let plain =
            service(Role::Upstream, environment::of_upstream(member, plan, upstream), upstream.address, &[]);
        let sidecar = Self {
            label: member.sidecar_label(),
            command: vec![weave.into(), "sidecar".into()],
            after: Some(plain.was_ready.clone()),
            ..service(Role::Sidecar, identified, member.address, &[member.metrics, upstream.egress])
        };
        vec![plain, sidecar]
    }

    /// The ports that it may bind at any moment after its start. A Weave agent asks for its identity before it
    /// binds its own, so that one stays locked through the build.
    pub(super) fn early_ports(&self) -> Vec<SocketAddr> {
        let is_weave = self.role != Role::Upstream && self.member.config.is_some();
        self.ports.iter().copied().filter(|port| !(is_weave && *port == self.address)).collect()
    }

    pub(super) async fn sources(&self, plan: &Plan) -> Sources {
        let code = match self.role {
            Role::Sidecar => Sources::default(),
            Role::Agent | Role::Upstream => Sources::of(self.member, plan).await,
        };
        let config = self.member.config.as_ref().filter(|_| self.role != Role::Upstream);
        code.with_files(config.map(|(path, _)| path.clone()))
    }

    pub(super) async fn ready(&self, plan: &Plan, session: &Session) -> Result<(), Failure> {
        if self.role == Role::Upstream {
            ready::listens(self.address).await;
            return Ok(());
        }
        ready::shows_identity(self.member, session.ca(), &plan.caller).await
    }
}
