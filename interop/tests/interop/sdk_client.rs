//! The official SDK's client calls the reference agent.

use serde_json::{Value, json};

use crate::harness::{Domain, Process, Server};

/// `a2a_client.py` and the agent that it calls.
struct Caller {
    client: Process,
    sent: u32,
    _agent: Server,
    _domain: Domain,
}

impl Caller {
    async fn start() -> Self {
        let domain = Domain::new();
        let agent = domain.reference_agent().await;
        let client = Process::start(
            Process::python("a2a_client.py")
                .args([&format!("https://{}", agent.address), "JSONRPC"])
                .args(domain.pem_files("python")),
        );
        Self { client, sent: 0, _agent: agent, _domain: domain }
    }

    /// The parameters of a send.
    fn message(&mut self, skill: &str, part: Value) -> Value {
        self.sent += 1;
        let (id, metadata) = (self.sent.to_string(), json!({"skillId": skill}));
        json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [part], "metadata": metadata}})
    }

    async fn attempt(&mut self, method: &str, params: Value) -> Result<Vec<Value>, Value> {
        let mut report = self.client.ask(json!({"method": method, "params": params})).await;
        report["results"].as_array().cloned().ok_or_else(|| report["error"].take())
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        let [result] = self.attempt(method, params).await.unwrap().try_into().unwrap();
        result
    }

    async fn send(&mut self, skill: &str, part: Value) -> Value {
        let params = self.message(skill, part);
        self.call("SendMessage", params).await["task"].take()
    }

    async fn stream(&mut self, skill: &str, part: Value) -> Vec<Value> {
        let params = self.message(skill, part);
        let events = self.attempt("SendStreamingMessage", params).await.unwrap();
        assert!(events[0]["task"].is_object(), "{events:?}");
        assert_eq!(events.last().unwrap()["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");
        events
    }
}

fn output(task: &Value) -> &Value {
    assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED", "{task}");
    &task["artifacts"][0]["parts"][0]
}

fn chunks(events: &[Value]) -> Vec<&Value> {
    events.iter().filter_map(|event| event.get("artifactUpdate")).collect()
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_reads_the_card_and_gets_an_echo_plain_and_streamed() {
    let mut caller = Caller::start().await;
    let card = caller.call("GetAgentCard", json!({})).await;
    assert!(card["skills"].as_array().unwrap().iter().any(|skill| skill["id"] == "echo"), "{card}");
    let mut schemes = card["securitySchemes"].as_object().unwrap().values();
    assert!(schemes.any(|scheme| scheme["mtlsSecurityScheme"].is_object()), "{card}");

    let text = "grüß dich,\r\n\ndata: 世界 🧵\u{2028}";
    assert_eq!(output(&caller.send("echo", json!({"text": text})).await)["text"], text);
    let events = caller.stream("echo", json!({"text": text})).await;
    let [chunk] = chunks(&events)[..] else { panic!("{events:?}") };
    assert_eq!(chunk["artifact"]["parts"][0]["text"], text);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdks_doubles_fit_integer_inputs_only_when_whole() {
    let mut caller = Caller::start().await;
    let input = json!({"data": {"a": 5_000_000_000_i64, "b": -2}});
    assert_eq!(output(&caller.send("add", input.clone()).await)["data"], json!({"sum": 4_999_999_998.0}));
    let events = caller.stream("add", input).await;
    assert_eq!(chunks(&events)[0]["artifact"]["parts"][0]["data"], json!({"sum": 4_999_999_998.0}));

    let fraction = caller.message("add", json!({"data": {"a": 1.5, "b": 2}}));
    let error = caller.attempt("SendMessage", fraction).await.unwrap_err();
    assert_eq!(error["type"], "InvalidParamsError", "{error}");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_gets_chunks_once_and_in_order() {
    let mut caller = Caller::start().await;
    let events = caller.stream("count", json!({"data": {"to": 25, "delay_ms": 1}})).await;
    let chunks = chunks(&events);
    assert_eq!(chunks.len(), 25);
    for (chunk, number) in chunks.iter().zip(1..) {
        assert_eq!(chunk["artifact"]["parts"][0]["text"], format!("{number}"));
        assert_eq!(chunk["artifact"]["artifactId"], chunks[0]["artifact"]["artifactId"]);
        assert_eq!((chunk["append"] == true, chunk["lastChunk"] == true), (number > 1, number == 25));
    }
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sdk_gets_lists_and_cancels_tasks() {
    let mut caller = Caller::start().await;
    let done = caller.send("echo", json!({"text": "first"})).await;
    assert_eq!(caller.call("GetTask", json!({"id": done["id"]})).await, done);

    let mut slow = caller.message("count", json!({"data": {"to": 1000, "delay_ms": 1000}}));
    slow["configuration"] = json!({"returnImmediately": true});
    let slow = caller.call("SendMessage", slow).await["task"].take();
    for method in ["CancelTask", "GetTask"] {
        assert_eq!(
            caller.call(method, json!({"id": slow["id"]})).await["status"]["state"],
            "TASK_STATE_CANCELED"
        );
    }

    let first = caller.call("ListTasks", json!({"pageSize": 1})).await;
    let second = caller.call("ListTasks", json!({"pageSize": 1, "pageToken": first["nextPageToken"]})).await;
    assert_eq!([&first["tasks"][0]["id"], &second["tasks"][0]["id"]], [&slow["id"], &done["id"]]);
    assert_eq!((&first["totalSize"], second.get("nextPageToken")), (&json!(2), None));

    let too_late = caller.attempt("CancelTask", json!({"id": done["id"]})).await.unwrap_err();
    assert_eq!(too_late["type"], "TaskNotCancelableError", "{too_late}");
    let missing = caller.attempt("GetTask", json!({"id": "no-such-task"})).await.unwrap_err();
    assert_eq!(missing["type"], "TaskNotFoundError", "{missing}");
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a_denial_reaches_the_sdk_with_its_reason_and_makes_no_task() {
    let mut caller = Caller::start().await;
    for method in ["SendMessage", "SendStreamingMessage"] {
        let params = caller.message("whoami", json!({"data": {}}));
        let refusal = caller.attempt(method, params).await.unwrap_err();
        let error = &refusal["body"]["error"];
        assert_eq!((&refusal["status"], &error["code"]), (&json!(403), &json!(-32000)), "{refusal}");
        assert!(error["message"].as_str().unwrap().contains("whoami is closed"), "{error}");
        assert!(error["data"][0]["metadata"]["decisionId"].is_string(), "{error}");
    }
    assert_eq!(caller.call("ListTasks", json!({})).await.get("tasks"), None);
}
