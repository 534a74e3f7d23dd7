//! The issuer and the gateway of one run. Both live in this process.

use std::{error::Error, fs, net::Ipv4Addr, sync::Arc};

use serde_json::{Value, json};
use weave::{
    RunningAgent,
    agent::{AgentBuilder, OutboundSettings},
    ai::McpRoute,
    gateway::{Gateway, GatewaySettings, IssuerSettings},
    hub::{Member, MemberSettings},
    id::SpiffeId,
};
use weave_dev::{DevIssuer, DevPerson};

use super::{
    own_agent::{directory, enforcer, identity, roster, transport},
    plan::{GatewayPlan, Plan},
    session::Session,
};
use crate::{
    dev_folder::{GATEWAY, PASSWORD},
    failure::{Failure, Kind},
    output::Output,
};

/// Dropping it stops both.
pub(super) struct DevGateway<'a> {
    plan: &'a GatewayPlan,
    url: String,
    _gateway: RunningAgent,
    issuer: DevIssuer,
}

impl<'a> DevGateway<'a> {
    pub(super) async fn start(own: &'a GatewayPlan, plan: &Plan, session: &Session) -> Result<Self, Failure> {
        Self::try_start(own, plan, session).await.map_err(|error| {
            Failure::new(Kind::Internal, "cannot start the gateway and its issuer")
                .because(&*error)
                .hint("`gateway: false` in the list of agents runs them without")
        })
    }

    /// Says how to use it, and gives the same for `--json`.
    pub(super) fn announce(&self, out: &mut Output) -> Result<Value, Failure> {
        let (Self { url, .. }, GatewayPlan { id, issuer, people, .. }) = (self, self.plan);
        let console = format!("{url}/_console/");
        let described = people.iter().map(|(name, groups)| format!("{name} ({})", groups.join(", ")));
        out.line(format_args!("gateway at {url}, team console at {console}"))?;
        out.line(format_args!(
            "  sign in there, or with `weave login`, as {}",
            Vec::from_iter(described).join(", ")
        ))?;
        let password = self.issuer.password();
        out.line(format_args!("  the password of this run is {password}"))?;
        out.line("  then add `--gateway dev` to `weave call`, `weave task` and `weave approvals`")?;
        Ok(
            json!({"url": url, "console": console, "spiffe_id": id, "issuer": issuer, "people": people, "password": password}),
        )
    }

    async fn try_start(own: &'a GatewayPlan, plan: &Plan, session: &Session) -> Result<Self, Box<dyn Error>> {
        let person = |(name, groups): (&String, &Vec<String>)| {
            DevPerson::new(name, &Vec::from_iter(groups.iter().map(String::as_str)))
        };
        let issuer = DevIssuer::start(own.people.iter().map(person)).await?;
        let mut trusted = IssuerSettings::new(&own.issuer, issuer.url(), DevIssuer::AUDIENCE);
        trusted.client_id = Some(DevIssuer::CLIENT_ID.to_owned());

        let mut settings = GatewaySettings::new((Ipv4Addr::LOCALHOST, 0).into(), [trusted]);
        settings.operators = vec![own.operators.clone()];
        settings.hub = plan.hub.as_ref().map(|hub| hub.id.clone());
        let gateway = Gateway::bind(settings).await?.route(Arc::new(McpRoute::default()));
        let url = gateway.url().to_owned();

        let gateway = gateway.serve_on(agent(&own.id, plan, session).await?).start().await?;
        // Where `weave login` and `--gateway dev` find it.
        fs::write(session.dir().join(PASSWORD), issuer.password())?;
        fs::write(session.dir().join(GATEWAY), &url)?;
        Ok(Self { plan: own, url, _gateway: gateway, issuer })
    }
}

/// It hears of suspensions, but is not listed in the hub among the agents under development.
async fn agent(id: &SpiffeId, plan: &Plan, session: &Session) -> Result<AgentBuilder, Box<dyn Error>> {
    let (own, roster) = (identity(id, session).await?, roster(id, plan));
    let agent = AgentBuilder::new("gateway", own.clone(), enforcer(), transport(own.clone(), plan)?);
    let Some(hub) = &plan.hub else { return Ok(agent.roster(roster)) };
    let settings = MemberSettings::new(hub.id.clone(), session.dir()).listed(directory(plan)?);
    let member = Member::new(settings, own, &enforcer(), roster.clone())?;
    Ok(agent
        .roster(roster.with_live_standing(member.follow_standing().await))
        .outbound_settings(OutboundSettings::default().discovery(member.discovery())))
}
