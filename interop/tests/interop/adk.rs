//! Google ADK's `RemoteA2aAgent` as a caller. It refuses a card unless every interface has the card's own origin.

use serde_json::json;

use crate::harness::{Domain, Process};

pub(crate) async fn client() -> Process {
    let mut adk = Process::start(Process::python("adk/client.py").env("OTEL_SDK_DISABLED", "true"));
    adk.report().await;
    adk
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn adk_calls_an_agent_through_the_proxy() {
    let domain = Domain::new();
    let agent = domain.reference_agent(None).await;
    let proxy = domain.proxy(&agent, &[]).await;
    let answer = client().await.ask(json!({"url": proxy.url, "text": "grüß dich"})).await;
    assert_eq!(answer, json!({"texts": ["grüß dich"], "errors": []}));
}
