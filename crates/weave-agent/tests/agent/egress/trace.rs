//! A trace on its way through the sidecar, in and out.

use serde_json::json;
use weave_a2a::{Message, SendMessage, TraceContext};

use super::{rig::Rig, send};

#[tokio::test]
async fn the_upstream_gets_its_tasks_span_and_its_calls_stay_in_that_trace() {
    let (rig, root) = (Rig::new(false).await, TraceContext::generate());
    let work = json!(SendMessage::from(Message::user("go").with_skill("work")).returning_immediately());
    let headers = [("traceparent", &*root.traceparent()), ("tracestate", "vendor=1")];
    rig.world.member("alice").post("sidecar", "SendMessage", work, &headers).await;
    let job = rig.next_job().await;
    let (given, task) = (job.trace.clone().unwrap(), rig.diary.span("sidecar began work for alice").await);
    rig.diary.assert_descent(&root, &["sidecar served work: ok", "sidecar began work for alice"]).await;
    assert_eq!((given.trace_id(), given.span_id()), (root.trace_id(), task.span_id));
    assert_eq!(given.tracestate(), Some("vendor=1"));

    // An upstream may have spans of its own, know nothing of traces, or start another.
    let (own, unrelated) = (given.child(), TraceContext::generate());
    for (capability, input, named, parent) in [
        ("echo", json!("hi"), Some(&own), &own),
        ("whoami", json!({}), None, &given),
        ("inspect", json!({}), Some(&unrelated), &given),
    ] {
        let named = named.map(TraceContext::traceparent);
        let headers: Vec<_> =
            named.iter().map(|named| ("traceparent", &**named)).chain([job.header()]).collect();
        rig.call(&headers, "SendMessage", send(capability, input)).await.unwrap();
        let path = [format!("sidecar called {capability}: ok"), format!("peer served {capability}: ok")];
        rig.diary.assert_descent(parent, &[&path[0], &path[1]]).await;
    }
}

#[tokio::test]
async fn a_call_with_no_token_stays_in_the_trace_that_it_names() {
    let (rig, root) = (Rig::new(false).await, TraceContext::generate());
    rig.call(&[("traceparent", &root.traceparent())], "SendMessage", send("echo", json!("hi")))
        .await
        .unwrap();
    rig.diary.assert_descent(&root, &["sidecar called echo: ok", "peer served echo: ok"]).await;
}
