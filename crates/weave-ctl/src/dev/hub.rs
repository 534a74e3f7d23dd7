//! The hub and the console of one run. Both live in this process, and no `WEAVE_*` variable reaches them.

use std::{error::Error, future, net::Ipv4Addr, sync::Arc};

use tokio_util::task::AbortOnDropHandle;
use weave::{
    RunningAgent,
    agent::{AgentBuilder, Outbound, OutboundSettings, Roster},
    authz::{AllowAll, AuditLog, Enforcer, Mode},
    hub::{Console, Hub, HubSettings},
    id::SpiffeId,
    identity::{Identity, WorkloadApi},
    tasks::MemoryRecords,
    transport::{ClientSettings, Directory, Transport},
};

use super::{
    plan::{Place, Plan},
    session::Session,
};
use crate::failure::{Failure, Kind};

const MAX_RECORD_BYTES: usize = 512 << 20;

/// Dropping it stops both.
pub(super) struct DevHub {
    /// It holds the console's token.
    pub(super) console_url: String,
    _console: AbortOnDropHandle<()>,
    _hub: RunningAgent,
}

impl DevHub {
    pub(super) async fn start(place: &Place, plan: &Plan, session: &Session) -> Result<Self, Failure> {
        Self::try_start(place, plan, session).await.map_err(|error| {
            Failure::new(Kind::Internal, "cannot start the hub and its console")
                .because(&*error)
                .hint("`hub: false` in the list of agents runs them without")
        })
    }

    async fn try_start(place: &Place, plan: &Plan, session: &Session) -> Result<Self, Box<dyn Error>> {
        let mut directory = Directory::default().with_peer(place.id.clone(), place.address.try_into()?);
        for member in &plan.members {
            directory = directory.with_peer(member.id.clone(), member.address.try_into()?);
        }
        let directory = Arc::new(directory);
        let transport = |identity| Transport::new(identity, directory.clone(), ClientSettings::default());
        // The agents' policies are the ones under development. The hub itself keeps standing to the people.
        let enforcer = || Enforcer::new(Arc::new(AllowAll), Mode::Strict, AuditLog::off());

        let operators = plan.people.values().chain([&plan.approver]).map(|id| id.as_str().parse());
        let settings = HubSettings::new(operators.collect::<Result<Vec<_>, _>>()?);

        plan.ports.share(&[place.address]);
        let own = identity(&place.id, session).await?;
        let agent = AgentBuilder::new("hub", own.clone(), enforcer(), transport(own))
            .records(Arc::new(MemoryRecords::new(MAX_RECORD_BYTES)))
            .listen(place.address);
        let hub = Hub::new(settings.id_template(plan.id_template.clone())).serve_on(agent).start().await?;

        let (approver, roster) = (
            identity(&plan.approver, session).await?,
            Roster::new(plan.approver.clone()).with_id_template(plan.id_template.clone()),
        );
        let outbound = Outbound::new(enforcer(), transport(approver), roster, OutboundSettings::default());
        let console = Console::bind((Ipv4Addr::LOCALHOST, 0).into(), outbound, place.id.as_str()).await?;
        let console_url = console.url();
        let console = AbortOnDropHandle::new(tokio::spawn(console.serve(future::pending())));
        Ok(Self { console_url, _console: console, _hub: hub })
    }
}

/// From the Workload API, which renews it.
async fn identity(id: &SpiffeId, session: &Session) -> Result<Identity, Box<dyn Error>> {
    let provider = WorkloadApi::builder(id.clone()).endpoint(session.endpoint(id)).connect().await?;
    Ok(Identity::new(id.clone(), Arc::new(provider))?)
}
