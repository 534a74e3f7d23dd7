//! An agent and its caller, put together from their parts with no config file and no facade.

use std::sync::Arc;

use weave_agent::{AgentBuilder, Capability, Context, Outbound, OutboundSettings, Result, Roster};
use weave_authz::{AuditLog, Enforcer, Mode, Rule, Rules};
use weave_dev::DevCa;
use weave_identity::Identity;
use weave_transport::{ClientSettings, Directory, Transport};

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let enforcer = |callers: &str| -> Result<Enforcer> {
        let rules = Rules::new(vec![Rule::allow([callers.parse()?])]);
        Ok(Enforcer::new(Arc::new(rules), Mode::Strict, AuditLog::stderr()))
    };
    let transport = |identity: &Identity, peers: Directory| {
        Transport::new(identity.clone(), Arc::new(peers), ClientSettings::default())
    };

    let (identity, _) = ca.identity(&"spiffe://example.org/agent/adder".parse()?)?;
    let policy = enforcer("spiffe://example.org/agent/clerk")?;
    let adder =
        AgentBuilder::new("adder", identity.clone(), policy, transport(&identity, Directory::default()))
            .capability(Capability::new("add", |_: Context, [a, b]: [i32; 2]| async move {
                Ok(i64::from(a) + i64::from(b))
            }))
            .start()
            .await?;

    for name in ["clerk", "intruder"] {
        let (identity, _) = ca.identity(&format!("spiffe://example.org/agent/{name}").parse()?)?;
        let peers = Directory::default().with_peer(adder.id().clone(), adder.local_addr().try_into()?);
        let caller = Outbound::new(
            enforcer("spiffe://example.org/agent/*")?,
            transport(&identity, peers),
            Roster::new(identity.id().clone()),
            OutboundSettings::default(),
        );
        match caller.call::<_, i64>("adder", "add", &[2, 3]).await {
            Ok(sum) => println!("{name} gets {sum}"),
            Err(refusal) => println!("{name} is {refusal}"),
        }
    }
    Ok(())
}
