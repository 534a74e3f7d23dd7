//! The model that is called, and the key that goes with the call.

use std::{env, process::Command};

use serde_json::json;
use weave::prelude::*;

use crate::{
    formats::*,
    rig::{Rig, assert_fails},
    stand_in::*,
};

#[tokio::test]
async fn the_provider_is_sent_the_name_that_policy_judged() {
    const NAMES: [&str; 7] = [
        "openai/qwen3-max",
        "openai/gpt-5-max",
        "openai/qwen/qwen3-high",
        "minimax/abab-none",
        "anthropic/claude-opus-5-low",
        "gemini/gemini-3-pro-high",
        "ollama/mistral-medium",
    ];
    let model = StandIn::start(NAMES.map(|name| ok(text_of(name, "Hi", None)))).await;
    let rig = Rig::start(section(&model, NAMES[0]), async |ctx: Context| {
        for name in NAMES {
            ctx.ai("Hello").model(name).await?;
        }
        // As a path, this is another model's name.
        ctx.ai("Hello").model("gemini/./gemini-3-pro").await
    });
    model.then([ok(text_of("gemini/a", "Hi", None))]);
    let last = rig.await.run().await;
    for (name, seen) in NAMES.iter().zip(model.seen()) {
        match name.split_once('/').unwrap() {
            ("gemini", name) => assert_eq!(seen.line, format!("POST /v1/models/{name}:generateContent")),
            (_, name) => assert_eq!(seen.json["model"], name),
        }
        assert!(!seen.text.contains("effort") && !seen.text.contains("thinking"), "{}", seen.text);
    }
    assert_fails(&last, "invalid", "name");
}

/// Runs itself again with the variables, since a test cannot set its own.
#[tokio::test]
async fn a_moved_provider_gets_only_the_key_that_its_settings_name() {
    const NAME: &str = "naming::a_moved_provider_gets_only_the_key_that_its_settings_name";
    const VARIABLES: [&str; 4] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "MINIMAX_API_KEY"];
    if env::var(VARIABLES[0]).as_deref() != Ok("the-hosted-key") {
        let mut again = Command::new(env::current_exe().unwrap());
        let ended =
            again.args(["--exact", NAME]).envs(VARIABLES.map(|it| (it, "the-hosted-key"))).output().unwrap();
        return assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stdout));
    }
    let everything = async |ctx: Context| {
        for name in ["openai/a", "anthropic/a", "gemini/a", "minimax/a"] {
            ctx.ai("Hello").model(name).await.unwrap_err();
        }
        ctx.video("A city").await.unwrap_err();
        ctx.realtime(ctx.session(), "v=0").await
    };
    let model = StandIn::start((0..7).map(|_| refuses(401, "no key"))).await;
    let last = Rig::start(section(&model, "openai/a"), everything).await.run().await;
    let has_key =
        |seen: &Seen| seen.headers.values().any(|it| it.to_str().unwrap().contains("the-hosted-key"));
    assert_eq!(model.seen().iter().map(has_key).collect::<Vec<_>>(), [false; 6]);
    assert_fails(&last, "refused", "api_key_env");

    let named = model.section(json!({"api_key_env": "OPENAI_API_KEY"}));
    Rig::start(named, |ctx| ctx.ai("Hello").into_future()).await.run().await;
    assert!(has_key(&model.seen()[6]));
}

#[tokio::test]
async fn a_key_that_a_stream_splits_is_masked() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "sk-very-secret").unwrap();
    let model = StandIn::start([streams(&["You sent sk-ve", "ry-", "secret, not sk-", "vé or sk"])]).await;
    let rig = Rig::start(model.section(json!({"api_key_file": key.path()})), async |ctx: Context| {
        ctx.ai("Hello").stream_output().await.map(drop)
    })
    .await;
    assert_eq!(rig.output_of(&rig.begin().await).await, "You sent [key], not sk-vé or sk");
}
