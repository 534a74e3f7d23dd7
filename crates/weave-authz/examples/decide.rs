//! Guards an operation with a Rego policy and no agent. Each decision's audit record goes to standard error.

use std::{error::Error, sync::Arc};

use weave_authz::{AuditLevel, AuditLog, Direction, Enforcer, Mode, PolicyInput, Rego};

const POLICY: &str = r#"
package library

default allow := false

allow if input.action == "search"

deny_reason := "visitors may only search"
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let policy = Rego::builder().policy_source("library.rego", POLICY).load()?;
    let enforcer = Enforcer::new(Arc::new(policy), Mode::Strict, AuditLog::stderr());

    let visitor = "spiffe://example.org/agent/visitor".parse()?;
    let library = "spiffe://example.org/agent/library".parse()?;
    let call = PolicyInput::new(Direction::Inbound, visitor, library, "SendMessage");

    for action in ["search", "delete"] {
        match enforcer.check(&call.clone().with_action(action), AuditLevel::Info).await {
            Ok(permit) => println!("{action}: {}", permit.reason()),
            Err(refusal) => println!("{action}: {refusal}"),
        }
    }
    Ok(())
}
