//! Agents whose identity, policy, resolver and store are all the program's own:
//! `cargo run -p weave-examples --example providers`.

mod issuer;
mod on_call;
mod phone_book;
mod shelf;

use std::sync::Arc;

use serde_json::json;
use weave::{authz::AuditLog, prelude::*};
use weave_dev::DevCa;

use crate::{issuer::Issuer, on_call::OnCall, phone_book::PhoneBook, shelf::Shelf};

async fn page(ctx: Context, text: String) -> Result<String> {
    let number = ctx.memory(Scope::Caller).update("pages", |pages: &mut u32| *pages += 1).await?;
    Ok(format!("page {number}: {text}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let ca = DevCa::new("example.org".parse()?)?;
    let (on_call, phone_book) = (Arc::new(OnCall::default()), Arc::new(PhoneBook::default()));
    // The config leaves everything at its default: a Workload API, OPA and SQLite. None of them is opened.
    let agent = |name: &str, shelf: Arc<Shelf>| -> Result<Agent> {
        let agent = Agent::from_value(json!({"name": name, "trust_domain": "example.org"}))?;
        let issuer = Issuer::start(ca.clone(), agent.config().spiffe_id().clone())?;
        Ok(agent
            .identity_provider(Arc::new(issuer))
            .authorizer(on_call.clone())
            .resolver(phone_book.clone())
            .task_log(shelf.clone())
            .records(shelf)
            .audit_log(AuditLog::stderr())
            .listen("127.0.0.1:0".parse()?))
    };

    let shelf = Arc::new(Shelf::default());
    let pager = agent("pager", shelf.clone())?.capability(Capability::new("page", page)).start().await?;
    let ada = agent("ada", Arc::default())?.start().await?;
    let try_paging = async |when: &str| match ada.call::<_, String>("pager", "page", "disk full").await {
        Ok(answer) => println!("{when}: {answer}"),
        Err(error) => println!("{when}: {error}"),
    };

    try_paging("off duty").await;
    on_call.hand_over(ada.id().clone());
    try_paging("unlisted").await;
    phone_book.list(pager.id().clone(), pager.local_addr().try_into()?);
    try_paging("listed").await;
    try_paging("again").await;
    let (tasks, records) = shelf.counts();
    println!("the shelf holds {tasks} tasks and {records} record");
    Ok(())
}
