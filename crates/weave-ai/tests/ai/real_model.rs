//! A real model under llama.cpp's server.

use std::{env, net::TcpListener, process::Stdio, sync::Arc};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::{Child, Command};
use weave::prelude::*;

use crate::{
    model_route::clients::ask,
    rig::{OPEN, Rig, eventually},
    sidecar::Sidecar,
};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Person {
    name: String,
    age: u8,
}

/// The server, and its base URL.
async fn llama_server() -> (Child, String) {
    let given = |variable| env::var_os(variable).expect("cargo xtask model sets it");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = Command::new(given("WEAVE_TEST_LLAMA_SERVER"));
    server.args([
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--ctx-size",
        "2048",
        "--log-verbosity",
        "1",
        "--model",
    ]);
    let mut server =
        server.arg(given("WEAVE_TEST_MODEL")).stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    eventually(async || {
        assert_eq!(server.try_wait().unwrap(), None, "llama-server has ended");
        http.get(format!("http://127.0.0.1:{port}/health")).send().await.ok()?.error_for_status().ok()
    })
    .await;

    (server, format!("http://127.0.0.1:{port}/v1"))
}

#[tokio::test]
#[ignore = "needs llama-server and a model; run by cargo xtask model"]
async fn the_official_clients_reach_it_through_a_sidecar_and_are_charged_its_count() {
    let (_server, url) = llama_server().await;
    // A token costs a cent, and a request sets about a hundred aside.
    let price = json!({"input": 10_000, "output": 10_000});
    let ai = json!({
        "providers": {"chat": {"base_url": url}, "claude": {"base_url": url, "protocol": "anthropic"}},
        "prices": {"chat/local": price, "claude/local": price},
        "max_tokens": 32,
    });
    let sidecar = Sidecar::start(OPEN, json!({"ai": ai}), Vec::new()).await;
    let apis = [("chat", "chat"), ("responses", "chat"), ("messages", "claude")];
    let asks =
        apis.map(|(api, provider)| [false, true].map(|stream| (api, provider, "local", stream))).concat();
    let reports = ask(&sidecar, &sidecar.task("ada", Some(1000)).await, &asks).await;
    println!("{reports:?}");
    assert_eq!(reports.len(), asks.len());
    for (report, (api, .., is_streamed)) in reports.iter().zip(&asks) {
        let pieces: Vec<String> = serde_json::from_value(report["pieces"].clone()).unwrap();
        assert!(!pieces.concat().is_empty() && (pieces.len() > 1) == *is_streamed, "{api}: {report}");
        assert!(*api == "messages" || pieces.concat().contains("Paris"), "{api}: {report}");
    }

    // Two estimates are over this budget. One estimate and one real count are not, but one and two counts are.
    let reports = ask(&sidecar, &sidecar.task("ada", Some(150)).await, &[asks[1]; 3]).await;
    assert!(
        reports[1]["pieces"].is_array() && reports[2]["error"].to_string().contains("402"),
        "{reports:?}"
    );
}

#[tokio::test]
#[ignore = "needs llama-server and a model; run by cargo xtask model"]
async fn text_streaming_and_typed_output() {
    let (_server, url) = llama_server().await;
    let section = json!({"model": "openai/local", "base_url": url, "temperature": 0, "max_tokens": 64});
    let rig = Rig::start(section, async |ctx: Context| {
        let question = "What is the capital of France?";
        let (text, pieces) = (ctx.ai(question).await?, Arc::new(Mutex::new(Vec::new())));
        let note = |piece| {
            pieces.lock().push(piece);
            async { Ok(()) }
        };
        let streamed = ctx.ai(question).stream(note).await?;
        let typed = ctx.ai("Ada is 36 years old. Give her name and her age.").typed::<Person>().await?;
        Ok(json!({"text": text, "streamed": streamed, "pieces": *pieces.lock(), "typed": typed}))
    });
    let answers = rig.await.run().await;
    println!("{answers}");

    for kind in ["text", "streamed"] {
        assert!(answers[kind]["value"].as_str().unwrap().contains("Paris"));
        assert!(answers[kind]["usage"]["output_tokens"].as_u64().unwrap() > 1);
    }
    let pieces: Vec<String> = serde_json::from_value(answers["pieces"].clone()).unwrap();
    assert!(pieces.len() > 1 && answers["streamed"]["value"] == pieces.concat());
    assert_eq!(answers["typed"]["value"], json!({"name": "Ada", "age": 36}));
}
