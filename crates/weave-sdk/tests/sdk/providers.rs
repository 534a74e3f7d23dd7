use std::sync::Arc;

use serde_json::json;
use weave::{
    SetupError,
    authz::{AuditLog, Rule, Rules},
    identity::IdentityError,
    prelude::*,
    tasks::{MemoryRecords, MemoryStore, TaskLog},
    transport::Directory,
};

use crate::fixture::{Site, id};

/// An agent whose configured identity and policy would fail if they were ever opened.
fn unplugged(site: &Site, name: &str) -> Agent {
    let mut settings = site.settings(name);
    settings["identity"]["certificate_path"] = json!(site.path("absent.pem"));
    settings["authorization"] = json!({"policy_files": [site.path("absent.rego")]});
    let only_planner = Rules::new(vec![Rule::allow([id("planner").as_str().parse().unwrap()])]);
    Agent::from_value(settings).unwrap().authorizer(Arc::new(only_planner))
}

#[tokio::test]
async fn injected_providers_replace_the_configured_ones() {
    let site = Site::new();
    let tasks = Arc::new(MemoryStore::default());
    let worker = unplugged(&site, "worker")
        .identity_provider(site.provider("worker"))
        .audit_log(AuditLog::file(site.path("injected.log")).unwrap())
        .task_log(tasks.clone())
        .records(Arc::new(MemoryRecords::default()))
        .capability(Capability::new("task", |context: Context, _: NoInput| async move {
            Ok(context.task_id().to_string())
        }));
    let worker = worker.start().await.unwrap();
    let directory = Directory::default().with_peer(id("worker"), worker.local_addr().try_into().unwrap());
    let planner = unplugged(&site, "planner").identity_provider(site.provider("planner"));
    let planner = planner.resolver(Arc::new(directory)).start().await.unwrap();

    let task = planner.call("worker", "task", &json!({})).await.unwrap();
    assert!(tasks.head(id("planner").as_str(), &task).await.unwrap().is_some());
    assert_eq!(site.audit_records("injected.log").last().unwrap()["action"], "task");
    assert!(!site.path("worker").exists());
}

#[tokio::test]
async fn an_injected_identity_must_be_the_configured_one() {
    let site = Site::new();
    let error =
        unplugged(&site, "worker").identity_provider(site.provider("other")).start().await.unwrap_err();
    assert!(matches!(error, SetupError::Identity(IdentityError::WrongId { .. })), "{error}");
}
