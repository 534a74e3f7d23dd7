//! The official Python MCP SDK, as a client of `weave mcp` and as a server of the tool loop.

use std::{fs, sync::Arc};

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weave::Config;

use crate::harness::{Domain, Process, eventually, in_time};

const POLICY: &str = r#"package test
allow if input.action != "burn"
deny contains "that page is closed" if input.arguments.page == "secrets"
"#;

fn loopback() -> Value {
    json!({"host": "127.0.0.1", "port": 0})
}

#[tokio::test]
#[ignore = "needs the Python MCP SDK; run by cargo xtask interop"]
async fn the_python_client_lists_and_calls_capabilities_through_weave_mcp() {
    let domain = Domain::new();
    let worker = domain.reference_agent_as("worker", json!({"server": loopback()})).await;
    let config = domain.config("desk", json!({"peers": {"worker": {"address": worker.address}}}));
    for mode in ["legacy", "auto"] {
        let mut script = Process::python("tools/client.py");
        script.arg(mode).arg(Process::binary("weave").get_program()).arg("--config").arg(&config).arg("mcp");
        let mut client = Process::start(&mut script);

        let tools = client.report().await["tools"].take();
        assert_eq!(tools["worker__add"]["required"], json!(["a", "b"]));
        assert!(tools["worker__admin"].is_null() && tools["worker__whoami"].is_null(), "{tools}");
        let mut call =
            async |name, arguments| client.ask(json!({"name": name, "arguments": arguments})).await;
        assert_eq!(
            call("worker__add", json!({"a": 2, "b": 3})).await["structuredContent"],
            json!({"sum": 5})
        );
        assert_eq!(call("worker__echo", json!({"input": "héllo\n"})).await["content"][0]["text"], "héllo\n");
        let failed = call("worker__fail", json!({})).await;
        assert!(failed["isError"] == true && !failed.to_string().contains("secret-detail"), "{failed}");
        assert!(call("worker__admin", json!({})).await["refused"].is_string());
    }
}

#[tokio::test]
#[ignore = "needs the Python MCP SDK; run by cargo xtask interop"]
async fn the_loop_calls_a_python_server_over_stdio_and_http_under_policy() {
    let (servers, _over_http) = python_servers().await;
    for server in servers {
        let (domain, is_child) = (Domain::new(), server["url"].is_null());
        let ai = json!({"model": "openai/scripted", "base_url": scripted_model().await, "mcp_servers": {"notes": server}});
        let path = domain.config("asker", json!({"server": loopback(), "ai": ai}));
        fs::write(path.with_file_name("policy.rego"), POLICY).unwrap();
        let mut asker = Process::binary("reference-agent");
        let mut asker = Process::start(
            asker.arg(&path).envs([("OPENAI_API_KEY", "ours"), ("NOTES_KEY", "their-secret")]),
        );
        let address =
            asker.wait_for(|line| line.parse::<Value>().ok()?["address"].as_str().map(String::from)).await;

        let caller = domain.config("ada", json!({"peers": {"asker": {"address": address}}}));
        let caller = Config::from_file(caller).unwrap().outbound().await.unwrap();
        let answer: Value =
            in_time(caller.call("asker", "ask", &json!({"question": "Take a note"})).into_future())
                .await
                .unwrap();
        let calls = &answer["trace"]["calls"];
        assert_eq!(answer["answer"], "notes__write notes__fail notes__history notes__read");
        assert_eq!(calls[0]["result"], json!({"result": "written"}));
        for (index, words) in [(1, "that page is closed"), (2, "not offered"), (3, "fail")] {
            assert!(calls[index]["error"].as_str().unwrap().contains(words), "{calls}");
        }
        assert_eq!(calls[4]["result"]["done"], json!(["write diary hello"]));
        assert!(!is_child || calls[4]["result"]["keys"] == json!(["NOTES_KEY=[key]"]), "{calls}");
        assert_eq!(calls[5]["result"]["content"][0]["resource"]["text"], "Dear diary", "{calls}");
        let audit = fs::read_to_string(path.with_file_name(".weave/asker/audit.jsonl")).unwrap();
        let is_attempt = |line: &str| line.contains("tools/notes") && line.contains("that page is closed");
        assert!(audit.lines().any(is_attempt), "{audit}");
    }
}

#[tokio::test]
#[ignore = "needs the Python MCP SDK; run by cargo xtask interop"]
async fn a_python_server_behind_the_sidecar_has_policy_for_each_tool_and_keeps_callers_apart() {
    let (servers, _over_http) = python_servers().await;
    for server in servers {
        let (domain, is_child) = (Domain::new(), server["url"].is_null());
        let sections = json!({"server": loopback(), "sidecar": {"mcp_server": "notes"}, "ai": {"mcp_servers": {"notes": server}}});
        let path = domain.config("notes", sections);
        fs::write(path.with_file_name("policy.rego"), POLICY).unwrap();
        let mut sidecar = Process::binary("weave");
        let mut sidecar = Process::start(
            sidecar.arg("--config").arg(&path).arg("sidecar").env("NOTES_KEY", "their-secret"),
        );
        let address =
            sidecar.wait_for(|line| line.strip_prefix("listening on https://").map(String::from)).await;
        let caller = async |name| {
            let open = json!({"rules": [{"callers": ["spiffe://example.org/**"]}]});
            let config =
                domain.config(name, json!({"peers": {"notes": {"address": address}}, "authorization": open}));
            Config::from_file(config).unwrap().outbound().await.unwrap()
        };
        let (first, second) = (caller("first").await, caller("second").await);
        let card = String::from_utf8(eventually(async || first.card_bytes("notes").await.ok()).await.into())
            .unwrap();
        assert!(
            card.contains("Writes on a page.") && card.contains(r#""required":["page","text"]"#),
            "{card}"
        );

        let call = async |tool, arguments: Value| {
            in_time(first.call::<_, Value>("notes", tool, &arguments).into_future()).await
        };
        assert_eq!(
            call("write", json!({"page": "diary", "text": "hello"})).await.unwrap(),
            json!({"result": "written"})
        );
        assert_eq!(call("read", json!({})).await.unwrap(), "Dear diary");
        for (tool, arguments, words) in [
            ("write", json!({"page": "secrets", "text": "hello"}), "that page is closed"),
            ("write", json!({"page": "diary"}), "required"),
            ("burn", json!({}), "denied"),
            ("fail", json!({}), "fail"),
        ] {
            let error = call(tool, arguments).await.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        assert_eq!(call("history", json!({})).await.unwrap()["done"], json!(["write diary hello"]));
        if is_child {
            let history: Value =
                in_time(second.call("notes", "history", &json!({})).into_future()).await.unwrap();
            assert_eq!(history, json!({"done": [], "keys": ["NOTES_KEY=[key]"]}));
        }
    }
}

/// Entries for `ai.mcp_servers`: a program, and HTTP in both revisions with their processes.
async fn python_servers() -> (Vec<Value>, [Process; 2]) {
    let mut over_http =
        ["http", "http-2026"].map(|mode| Process::start(Process::python("tools/server.py").arg(mode)));
    let script = Process::python("tools/server.py");
    let words =
        [script.get_program()].into_iter().chain(script.get_args()).map(|word| word.to_str().unwrap());
    let command: Vec<_> = words.chain(["stdio"]).collect();
    let variables = json!({"PYTHONPATH": crate::harness::workspace_root().join("interop/python")});

    let mut servers = vec![json!({"command": command, "env": variables, "pass_env": ["NOTES_KEY"]})];
    for server in &mut over_http {
        let url = format!("http://{}/mcp", server.report().await["address"].as_str().unwrap());
        servers.push(json!({"url": url}));
    }
    (servers, over_http)
}

/// Calls a tool a turn, and then answers with the names of those that it was offered.
async fn scripted_model() -> String {
    let script = Arc::new([
        ("notes__write", json!({"page": "diary", "text": "hello"})),
        ("notes__write", json!({"page": "secrets", "text": "hello"})),
        ("notes__burn", json!({})),
        ("notes__fail", json!({})),
        ("notes__history", json!({})),
        ("notes__read", json!({})),
    ]);
    let answer = move |Json(request): Json<Value>| async move {
        let message = match script.get(request["messages"].as_array().unwrap().len() / 2) {
            Some((name, arguments)) => {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                json!({"role": "assistant", "tool_calls": [{"id": "call", "type": "function", "function": function}]})
            }
            None => {
                let names = request["tools"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|tool| tool["function"]["name"].as_str().unwrap());
                json!({"role": "assistant", "content": names.collect::<Vec<_>>().join(" ")})
            }
        };
        Json(json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/chat/completions", post(answer))).into_future());
    url
}
