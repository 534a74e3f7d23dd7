//! The hub and the console of one run. Both live in this process.

use std::{error::Error, future, net::Ipv4Addr, sync::Arc};

use tokio_util::task::AbortOnDropHandle;
use weave::{
    RunningAgent,
    agent::{AgentBuilder, Outbound, OutboundSettings, Roster},
    hub::{Console, Hub, HubSettings},
    tasks::MemoryRecords,
};

use super::{
    own_agent::{enforcer, identity, transport},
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
        // The hub itself keeps standing to the people.
        let operators = plan.people.values().chain([&plan.approver]).map(|id| id.as_str().parse());
        let signed_in = plan.gateway.iter().map(|gateway| Ok(gateway.operators.clone()));
        let settings = HubSettings::new(operators.chain(signed_in).collect::<Result<Vec<_>, _>>()?);

        plan.ports.share(&[place.address]);
        let own = identity(&place.id, session).await?;
        let agent = AgentBuilder::new("hub", own.clone(), enforcer(), transport(own, plan)?)
            .gateways(plan.gateway.as_ref().map(|gateway| gateway.id.as_str().parse()).transpose()?)
            .records(Arc::new(MemoryRecords::new(MAX_RECORD_BYTES)))
            .listen(place.address);
        let hub = Hub::new(settings.id_template(plan.id_template.clone())).serve_on(agent).start().await?;

        let (approver, roster) = (
            identity(&plan.approver, session).await?,
            Roster::new(plan.approver.clone()).with_id_template(plan.id_template.clone()),
        );
        let outbound =
            Outbound::new(enforcer(), transport(approver, plan)?, roster, OutboundSettings::default());
        let console = Console::bind((Ipv4Addr::LOCALHOST, 0).into(), outbound, place.id.as_str()).await?;
        let console_url = console.url();
        let console = AbortOnDropHandle::new(tokio::spawn(console.serve(future::pending())));
        Ok(Self { console_url, _console: console, _hub: hub })
    }
}
