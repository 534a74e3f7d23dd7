//! Our own policy decides a call before anything is sent.

use std::sync::Arc;

use weave_authz::{AuditLog, Enforcer, Mode, Rules};
use weave_client::{Outbound, OutboundSettings};
use weave_guard::Roster;
use weave_transport::{ClientSettings, Directory, Transport};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ca = weave_dev::DevCa::new("example.org".parse()?)?;
    let (identity, _provider) = ca.identity(&"spiffe://example.org/agent/planner".parse()?)?;
    let no_rules = Enforcer::new(Arc::new(Rules::new(Vec::new())), Mode::Strict, AuditLog::stderr());
    let roster = Roster::new(identity.id().clone());
    let transport = Transport::new(identity, Arc::new(Directory::default()), ClientSettings::default());
    let outbound = Outbound::new(no_rules, transport, roster, OutboundSettings::default());

    match outbound.call::<_, String>("worker", "echo", "hello").await {
        Ok(answer) => println!("{answer}"),
        Err(refusal) => println!("{refusal}"),
    }
    Ok(())
}
