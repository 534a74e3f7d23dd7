//! `reference-agent CONFIG`: the agent that conformance, fault and speed runs use.

mod conformance;
mod deploy;
mod reference;

use weave::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or_else(|| Error::failed("usage: reference-agent CONFIG"))?;
    let config = weave::Config::from_file(path)?;
    let admins = format!("spiffe://{}/agent/admin-*", config.spiffe_id().trust_domain());

    // The macro takes literal patterns; this one depends on the config, so it uses the builder.
    let admin = Capability::new("admin", |_, _: NoInput| async { Ok(serde_json::json!({"ok": true})) })
        .description("Answers only administrators.")
        .peer(&admins)
        .audit(AuditLevel::Warning);

    let deployer = deploy::Deployer::new(&config);
    Agent::from_config(config)
        .capability(conformance::echo())
        .capabilities(reference::Reference)
        .capabilities(deployer)
        .capability(admin)
        .run()
        .await
}
