use std::sync::atomic::{AtomicI64, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use weave::prelude::*;

use crate::fixture::{Site, echo};

#[derive(Default)]
struct Counter(AtomicI64);

#[derive(Deserialize, JsonSchema)]
struct Step {
    by: i64,
}

#[capabilities]
impl Counter {
    /// Adds to the count,
    /// and gives the new one.
    #[capability(tags = ["count", "write"], default)]
    async fn add(&self, _: Context, Step { by }: Step) -> Result<i64> {
        Ok(self.0.fetch_add(by, Ordering::SeqCst) + by)
    }

    /// Not shown.
    #[capability(
        name = "reset",
        description = "Starts again.",
        peer = "spiffe://example.org/agent/admin-*",
        peer = ["spiffe://example.org/agent/janitor", "spiffe://example.org/user/*"],
        audit = "warning"
    )]
    async fn clear(&self, _: Context) -> Result<i64> {
        Ok(self.take())
    }

    #[cfg(not(test))]
    #[capability(name = "reset")]
    async fn compiled_out(&self, _: Context) -> Result<()> {
        Ok(())
    }

    fn take(&self) -> i64 {
        self.0.swap(0, Ordering::SeqCst)
    }
}

struct Constant<T>(T);

#[capabilities(crate = weave::agent)]
impl<T: ToString> Constant<T> {
    #[weave::capability(audit = "debug")]
    async fn r#type(&self, _: Context) -> Result<String> {
        Ok(self.0.to_string())
    }
}

#[test]
fn options_and_doc_comments_reach_the_capability() {
    let capabilities = Counter::default().into_capabilities();
    let [add, reset] = capabilities.as_slice() else { panic!("{capabilities:?}") };
    let (add, reset) = (add.info(), reset.info());

    assert_eq!((add.name(), add.description()), ("add", "Adds to the count,\nand gives the new one."));
    assert_eq!(add.tags(), ["count", "write"]);
    assert_eq!(add.input_schema()["required"], json!(["by"]));
    assert_eq!((add.peers().len(), add.audit_level()), (0, AuditLevel::Info));
    assert_eq!((reset.name(), reset.description()), ("reset", "Starts again."));
    assert_eq!((reset.peers().len(), reset.audit_level()), (3, AuditLevel::Warning));
    assert_eq!([add, reset].map(|info| json!(info)["default"].clone()), [true, false]);
}

#[tokio::test]
async fn methods_share_their_value_and_keep_to_their_peer_patterns() {
    let site = Site::new();
    let agent = Agent::from_value(site.settings("worker")).unwrap();
    let worker = agent.capabilities(Counter::default()).capabilities(Constant(7)).start().await.unwrap();
    let listed = json!(worker.capabilities().collect::<Vec<_>>());
    let reset = listed.as_array().unwrap().iter().find(|info| info["name"] == "reset").unwrap();
    assert_eq!([&reset["description"], &reset["audit_level"]], ["Starts again.", "warning"]);
    assert_eq!(reset["requires_peer_patterns"].as_array().unwrap().len(), 3);
    let (planner, janitor) = (site.client("planner", &worker).await, site.client("janitor", &worker).await);

    assert_eq!(planner.call::<_, i64>("worker", "add", &json!({"by": 2})).await.unwrap(), 2);
    let answer = planner.call::<_, i64>("worker", "reset", &json!({})).await;
    assert!(matches!(answer, Err(CallError::Denied { .. })), "{answer:?}");
    assert_eq!(janitor.call::<_, i64>("worker", "reset", &json!({})).await.unwrap(), 2);
    assert_eq!(planner.call::<_, String>("worker", "type", &json!({})).await.unwrap(), "7");
}

#[tokio::test]
async fn a_name_that_is_registered_twice_stops_the_start() {
    let site = Site::new();
    let agent = Agent::from_value(site.settings("worker")).unwrap().capability(echo());
    let error = agent.capabilities(Constant(1)).capabilities(Constant(2)).start().await.unwrap_err();
    assert_eq!(error.to_string(), "two capabilities are named `type`");
}
