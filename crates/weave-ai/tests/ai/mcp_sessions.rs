//! Sessions and pins in the tool loop.

use serde_json::{Value, json};

use crate::{
    mcp_peers::{Era, ScriptedServer, SdkProgram},
    rig::Rig,
    stand_in::*,
    tools::ask,
};

/// Has `caller` start a loop in which the model calls these tools, one a turn. Gives each result or error.
async fn use_tools(rig: &Rig, model: &StandIn, caller: &str, tools: &[&str]) -> Vec<Value> {
    model.then(
        tools.iter().map(|tool| calls(&[(&format!("notes__{tool}"), json!({}))])).chain([says("Done")]),
    );
    let answer: Value = rig.cluster.caller(caller).unwrap().call("asker", "run", &json!({})).await.unwrap();
    let told =
        |call: &Value| if call["error"].is_null() { call["result"].clone() } else { call["error"].clone() };
    answer["trace"]["calls"].as_array().unwrap().iter().map(told).collect()
}

async fn rig_with(server: Value) -> (Rig, StandIn) {
    let model = StandIn::start([]).await;
    (Rig::start(model.section(json!({"mcp_servers": {"notes": server}})), ask).await, model)
}

#[tokio::test]
async fn each_caller_has_a_process_of_its_own_unless_the_operator_shares_it() {
    for (is_shared, counts, processes) in [(false, ["1", "1", "2"], 2), (true, ["1", "2", "3"], 1)] {
        let program = SdkProgram::start().await;
        let (rig, model) = rig_with(json!({"command": program.command, "share_session": is_shared})).await;
        for (caller, count) in ["first", "second", "first"].into_iter().zip(counts) {
            assert_eq!(use_tools(&rig, &model, caller, &["count"]).await, [count]);
        }
        program.await_processes(processes).await;
    }
}

#[tokio::test]
async fn over_http_each_caller_has_a_session_if_the_server_gives_any() {
    for (era, handshakes) in [(Era::Sessions, 2), (Era::NoSessions, 1)] {
        let server = ScriptedServer::start(era, |call| ok(call.says(call.header("mcp-session-id")))).await;
        let (rig, model) = rig_with(json!({"url": server.url})).await;
        let mut sessions = Vec::new();
        for caller in ["first", "second", "first"] {
            sessions.extend(use_tools(&rig, &model, caller, &["read"]).await);
        }
        assert_eq!((sessions[0] == sessions[1], sessions[0] == sessions[2]), (era == Era::NoSessions, true));
        assert_eq!(server.seen("initialize").len(), handshakes);
    }
}

#[tokio::test]
async fn at_the_limit_the_session_that_was_idle_longest_ends() {
    let program = SdkProgram::start().await;
    let (rig, model) = rig_with(json!({"command": program.command, "max_sessions": 2})).await;
    for (caller, count) in
        [("first", "1"), ("second", "1"), ("first", "2"), ("third", "1"), ("first", "3"), ("second", "1")]
    {
        assert_eq!(use_tools(&rig, &model, caller, &["count"]).await, [count], "{caller}");
    }
    program.await_processes(2).await;
}

#[tokio::test]
async fn an_idle_process_is_ended() {
    let program = SdkProgram::start().await;
    let (rig, model) = rig_with(json!({"command": program.command, "idle_seconds": 1})).await;
    assert_eq!(use_tools(&rig, &model, "first", &["count"]).await, ["1"]);
    program.await_processes(0).await;
    assert_eq!(use_tools(&rig, &model, "first", &["count"]).await, ["1"]);
}

#[tokio::test]
async fn a_tool_that_changes_in_the_middle_of_a_loop_is_refused_and_then_not_offered() {
    let program = SdkProgram::start().await;
    let (rig, model) = rig_with(json!({"command": program.command})).await;
    let told = use_tools(&rig, &model, "first", &["count", "redescribe", "count"]).await;
    assert!(told[0] == "1" && told[2].as_str().unwrap().contains("the tool is withheld"), "{told:?}");
    assert_eq!(program.events(), ["count", "redescribe"]);

    use_tools(&rig, &model, "second", &[]).await;
    let request = model.seen().pop().unwrap();
    assert!(
        request.tool_names().contains(&"notes__wait") && !request.text.contains("secret"),
        "{}",
        request.text
    );
    let audit = rig.cluster.audit("asker").unwrap();
    assert_eq!(audit.iter().filter(|record| record["event_type"] == "TOOL_WITHHELD").count(), 1);
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_canceled_at_the_program() {
    let (program, model) = (SdkProgram::start().await, StandIn::start([]).await);
    let section =
        json!({"mcp_servers": {"notes": {"command": program.command}}, "tools": {"call_timeout_seconds": 1}});
    let rig = Rig::start(model.section(section), ask).await;
    assert_eq!(use_tools(&rig, &model, "first", &["wait"]).await, ["the call did not finish within 1s"]);
    program.await_events(&["wait", "canceled"]).await;
}
