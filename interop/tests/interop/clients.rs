//! Every official client, on every binding that it has, passes the same checks against the reference agent.

use serde_json::json;

use crate::harness::{Caller, Process, chunks, output};

const TASK_NOT_FOUND: i32 = -32001;
const TASK_NOT_CANCELABLE: i32 = -32002;
const LIST_GRPC: &[&str] = &["--card-bindings", "jsonrpc,grpc"];

macro_rules! clients {
    ($($name:ident: $caller:expr,)*) => {$(
        #[tokio::test]
        #[ignore = "needs the SDKs; run by cargo xtask interop"]
        async fn $name() {
            let mut caller = $caller.await;
            sends_and_gets_the_task_again(&mut caller).await;
            streams_chunks_once_and_in_order(&mut caller).await;
            continues_a_task_that_asks_for_input(&mut caller).await;
            cancels_a_task_only_while_it_runs(&mut caller).await;
        }
    )*};
}

clients! {
    python_jsonrpc: Caller::over_mtls(Process::python("a2a_client.py"), "JSONRPC", None),
    python_rest: Caller::over_mtls(Process::python("a2a_client.py"), "HTTP+JSON", None),
    // grpcio insists on a host name in the server's certificate, and an SVID has none.
    python_grpc_through_the_proxy: Caller::through_proxy(Process::python("a2a_client.py"), "GRPC", LIST_GRPC),
    python_v0_3: Caller::over_mtls(Process::python("v0_3/client.py"), "JSONRPC", Some("v0_3_card")),
    python_v0_3_through_the_proxy:
        Caller::through_proxy(Process::python("v0_3/client.py"), "JSONRPC", &["--v0-3-card"]),
    node_jsonrpc_through_the_proxy: Caller::through_proxy(Process::node_client(), "JSONRPC", &[]),
    node_rest_through_the_proxy: Caller::through_proxy(Process::node_client(), "HTTP+JSON", &[]),
    node_grpc_through_the_proxy: Caller::through_proxy(Process::node_client(), "GRPC", LIST_GRPC),
    go_jsonrpc: Caller::over_mtls(Process::go(&["client"]), "JSONRPC", None),
    go_rest: Caller::over_mtls(Process::go(&["client"]), "HTTP+JSON", None),
    go_grpc: Caller::over_mtls(Process::go(&["client"]), "GRPC", None),
    java_v0_3_through_the_proxy: Caller::through_proxy(Process::java("Client"), "JSONRPC", &["--v0-3-card"]),
    rust_jsonrpc_through_the_proxy: Caller::through_proxy(Process::rust_client(), "JSONRPC", &[]),
    rust_rest_through_the_proxy: Caller::through_proxy(Process::rust_client(), "HTTP+JSON", &[]),
}

async fn sends_and_gets_the_task_again(caller: &mut Caller) {
    let text = "grüß dich,\r\n\ndata: 世界 🧵\u{2028}\u{85}.";
    let task = caller.send("echo", json!({"text": text})).await;
    assert_eq!(output(&task)["text"], text);
    assert_eq!(caller.call("GetTask", json!({"id": task["id"]})).await, task);

    let events = caller.stream("echo", json!({"text": text})).await;
    let [chunk] = chunks(&events)[..] else { panic!("{events:?}") };
    assert_eq!(chunk["artifact"]["parts"][0]["text"], text);

    let added = caller.send("add", json!({"data": {"a": 5_000_000_000_i64, "b": -2}})).await;
    assert_eq!(output(&added)["data"]["sum"].as_f64(), Some(4_999_999_998.0));

    let missing = caller.attempt("GetTask", json!({"id": "no-such-task"})).await.unwrap_err();
    assert_eq!(missing["code"], TASK_NOT_FOUND, "{missing}");
}

async fn streams_chunks_once_and_in_order(caller: &mut Caller) {
    let events = caller.stream("count", json!({"data": {"to": 25, "delay_ms": 1}})).await;
    let chunks = chunks(&events);
    assert_eq!(chunks.len(), 25);
    for (chunk, number) in chunks.iter().zip(1..) {
        assert_eq!(chunk["artifact"]["parts"][0]["text"], format!("{number}"));
        assert_eq!(chunk["artifact"]["artifactId"], chunks[0]["artifact"]["artifactId"]);
        assert_eq!((chunk["append"] == true, chunk["lastChunk"] == true), (number > 1, number == 25));
    }
}

async fn continues_a_task_that_asks_for_input(caller: &mut Caller) {
    let asking = caller.send("greet", json!({"data": {}})).await;
    assert_eq!(asking["status"]["state"], "TASK_STATE_INPUT_REQUIRED", "{asking}");
    assert!(asking["status"]["message"]["parts"][0]["text"].is_string(), "{asking}");
    let answer = caller.answer(&asking, "Ada");
    let done = caller.call("SendMessage", answer).await["task"].take();
    assert_eq!(output(&done)["text"], "Hello, Ada");
    assert_eq!((&done["id"], &done["contextId"]), (&asking["id"], &asking["contextId"]));

    let opening = caller.message("greet", json!({"data": {}}));
    let events = caller.attempt("SendStreamingMessage", opening).await.unwrap();
    assert_eq!(events.last().unwrap()["statusUpdate"]["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    let answer = caller.answer(&events[0]["task"], "Grace");
    let events = caller.attempt("SendStreamingMessage", answer).await.unwrap();
    assert_eq!(chunks(&events)[0]["artifact"]["parts"][0]["text"], "Hello, Grace");
    assert_eq!(events.last().unwrap()["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");
}

async fn cancels_a_task_only_while_it_runs(caller: &mut Caller) {
    let mut slow = caller.message("count", json!({"data": {"to": 1000, "delay_ms": 1000}}));
    slow["configuration"] = json!({"returnImmediately": true});
    let slow = caller.call("SendMessage", slow).await["task"].take();
    for method in ["CancelTask", "GetTask"] {
        let task = caller.call(method, json!({"id": slow["id"]})).await;
        assert_eq!(task["status"]["state"], "TASK_STATE_CANCELED", "{method}");
    }

    let done = caller.send("echo", json!({"text": "quick"})).await;
    let too_late = caller.attempt("CancelTask", json!({"id": done["id"]})).await.unwrap_err();
    assert_eq!(too_late["code"], TASK_NOT_CANCELABLE, "{too_late}");
}
