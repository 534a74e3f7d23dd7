//! What the agents that live in this process are made of. No `WEAVE_*` variable reaches them.

use std::{error::Error, sync::Arc};

use weave::{
    agent::Roster,
    authz::{AgentInfo, AllowAll, AuditLog, Enforcer, Mode},
    id::SpiffeId,
    identity::{Identity, WorkloadApi},
    transport::{ClientSettings, Directory, Transport},
};

use super::{plan::Plan, session::Session};

/// From the Workload API, which renews it.
pub(super) async fn identity(id: &SpiffeId, session: &Session) -> Result<Identity, Box<dyn Error>> {
    let provider = WorkloadApi::builder(id.clone()).endpoint(session.endpoint(id)).connect().await?;
    Ok(Identity::new(id.clone(), Arc::new(provider))?)
}

/// The agents' policies are the ones under development.
pub(super) fn enforcer() -> Enforcer {
    Enforcer::new(Arc::new(AllowAll), Mode::Strict, AuditLog::off())
}

pub(super) fn directory(plan: &Plan) -> Result<Arc<Directory>, Box<dyn Error>> {
    let hub = plan.hub.iter().map(|hub| (&hub.id, hub.address));
    let mut directory = Directory::default();
    for (id, address) in hub.chain(plan.members.iter().map(|member| (&member.id, member.address))) {
        directory = directory.with_peer(id.clone(), address.try_into()?);
    }
    Ok(Arc::new(directory))
}

pub(super) fn transport(identity: Identity, plan: &Plan) -> Result<Transport, Box<dyn Error>> {
    Ok(Transport::new(identity, directory(plan)?, ClientSettings::default()))
}

/// It knows each agent by its name in the list.
pub(super) fn roster(id: &SpiffeId, plan: &Plan) -> Roster {
    let own = Roster::new(id.clone()).with_id_template(plan.id_template.clone());
    plan.members
        .iter()
        .fold(own, |roster, member| roster.with_peer(member.id.clone(), AgentInfo::new(&member.name)))
}
