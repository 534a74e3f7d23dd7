//! Tools that only the hub knows of.

use std::time::Duration;

use serde_json::{Value, json};
use weave::{agent::Search, prelude::*};
use weave_dev::DevCa;

use crate::{rig::eventually, stand_in::*};

#[tokio::test]
async fn a_tool_is_found_at_the_hub_and_called_with_no_peers_entry() {
    let (ca, folder) = (DevCa::new("example.org".parse().unwrap()).unwrap(), tempfile::tempdir().unwrap());
    let agent = |name: &str, mut sections: Value| {
        let id = format!("spiffe://example.org/agent/{name}").parse().unwrap();
        sections["agent"] =
            json!({"name": name, "trust_domain": "example.org", "data_dir": folder.path().join(name)});
        sections["authorization"] = json!({"rules": [{"callers": ["spiffe://example.org/**"]}]});
        sections["server"] = json!({"host": "127.0.0.1", "port": 0});
        Agent::from_value(sections)
            .unwrap()
            .identity_provider(std::sync::Arc::new(ca.identity(&id).unwrap().1))
    };
    let hub = agent("hub", json!({"hub_server": {"operators": ["spiffe://example.org/user/*"]}}));
    let hub = hub.start().await.unwrap();
    let at_hub = json!({"address": hub.local_addr()});

    let shout = Capability::new("shout", |_, text: String| async move { Ok(text.to_uppercase()) });
    let untagged = Capability::new("whisper", |_, text: String| async move { Ok(text) });
    let worker = agent("worker", json!({"hub": at_hub})).capability(shout.tag("loud")).capability(untagged);
    let _worker = worker.start().await.unwrap();

    let model = StandIn::start([calls(&[("worker__shout", json!({"input": "hi"}))]), says("Done")]).await;
    let ask = Capability::new("ask", |ctx: Context, _: NoInput| async move {
        Ok(ctx.ai("Help").tools(Tools::default().tag("loud")).await?.value)
    });
    let asker = agent("asker", json!({"hub": at_hub, "ai": model.section(json!({}))})).capability(ask);
    let asker = asker.start().await.unwrap();
    eventually(async || asker.outbound().callable(&Search::default().tag("loud")).await.ok()?.pop()).await;

    let answer =
        asker.outbound().call::<_, String>("asker", "ask", &json!({})).timeout(Duration::from_secs(60));
    assert_eq!(answer.await.unwrap(), "Done");
    assert_eq!(model.seen()[0].tool_names(), ["worker__shout"]);
    assert_eq!(model.seen()[1].tool_results(), [json!({"result": "HI"})]);
}
