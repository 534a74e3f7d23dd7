//! The providers' official Python clients, with nothing changed but their address and their key.

use std::{env, path::Path, process::Stdio};

use tokio::{io::AsyncWriteExt, process::Command};

use super::*;
use crate::formats::{response_text, sse, text_of};

/// Each API of the script, and the provider that speaks it.
const APIS: [(&str, &str); 4] =
    [("chat", "inhouse"), ("responses", "inhouse"), ("messages", "claude"), ("gemini", "google")];

/// One report for each of `asks`: an API, a provider, a model, and whether to stream.
pub(crate) async fn ask(sidecar: &Sidecar, task: &Running, asks: &[(&str, &str, &str, bool)]) -> Vec<Value> {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../interop/python");
    let mut python = Command::new(env::var_os("WEAVE_TEST_PYTHON_MODELS").expect("cargo xtask sets it"));
    python.arg("-B").arg(scripts.join("models/clients.py")).env_clear().env("PYTHONPATH", scripts);
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let commands = String::from_iter(asks.iter().map(|(api, provider, model, stream)| {
        let url = format!("{}/_models/{provider}", sidecar.egress);
        format!("{}\n", json!({"api": api, "url": url, "key": task.token, "model": model, "stream": stream}))
    }));
    python.stdin.take().unwrap().write_all(commands.as_bytes()).await.unwrap();
    let output = python.wait_with_output().await.unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn whole(api: &str) -> Value {
    match api {
        "responses" => response_text("Paris"),
        "messages" => text_of("anthropic/small", "Paris", None),
        "gemini" => text_of("gemini/small", "Paris", None),
        _ => text_of("openai/small", "Paris", None),
    }
}

/// The events of the pieces `Pa` and `ris`. Without the last, the stream has no end.
fn events(api: &str) -> Vec<Value> {
    let (start, piece, end): (_, fn(&str) -> Value, _) = match api {
        "responses" => (
            vec![],
            |text| json!({"type": "response.output_text.delta", "delta": text}),
            json!({"type": "response.completed", "response": response_text("Paris")}),
        ),
        "messages" => (
            vec![
                json!({"type": "message_start", "message": crate::formats::claude(json!([]), "")}),
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            ],
            |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}),
        ),
        "gemini" => (
            vec![],
            |text| json!({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}),
            text_of("gemini/small", "", None),
        ),
        _ => (
            vec![],
            |text| json!({"choices": [{"delta": {"content": text}}]}),
            json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
        ),
    };
    start.into_iter().chain(["Pa", "ris"].map(piece)).chain([end]).collect()
}

#[tokio::test]
#[ignore = "needs the providers' Python clients; run by cargo xtask interop"]
async fn the_official_clients_get_answers_streams_denials_and_broken_streams_as_they_expect() {
    let (at, mut asks) = (Setup::start(POLICY, json!({}), []).await, Vec::new());
    for (api, provider) in APIS {
        let events = events(api);
        at.model.then([ok(whole(api)), sse(&events), sse(&events[..events.len() - 1])]);
        let cases = [("small", false), ("small", true), ("small", true), ("large", false)];
        asks.extend(cases.map(|(model, stream)| (api, provider, model, stream)));
    }
    let reports = ask(&at.sidecar, &at.task, &asks).await;
    assert_eq!(reports.len(), asks.len());
    for ((api, _), reports) in APIS.iter().zip(reports.chunks(4)) {
        assert_eq!(reports[..2], [json!({"pieces": ["Paris"]}), json!({"pieces": ["Pa", "ris"]})], "{api}");
        let [broken, denied] = [2, 3].map(|index| reports[index]["error"].to_string());
        assert!(broken.contains("broke off"), "{api}: {reports:?}");
        assert!(denied.contains("403") && denied.contains("denied by"), "{api}: {reports:?}");
    }
    assert!(at.model.seen().iter().all(|seen| !format!("{:?}", seen.headers).contains(&at.task.token)));
}
