//! A real model under llama.cpp's server.

use std::{env, net::TcpListener, process::Stdio, sync::Arc};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::Command;
use weave::prelude::*;

use crate::rig::{Rig, eventually};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Person {
    name: String,
    age: u8,
}

#[tokio::test]
#[ignore = "needs llama-server and a model; run by cargo xtask model"]
async fn text_streaming_and_typed_output() {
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

    let url = format!("http://127.0.0.1:{port}/v1");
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
