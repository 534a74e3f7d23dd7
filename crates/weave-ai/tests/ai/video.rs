//! MiniMax, in the formats that it documents.

use std::{env, fs, path::Path, process::Command};

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use weave::{ai::VideoCall, prelude::*};

use crate::{
    rig::{OPEN, Rig, assert_fails},
    stand_in::*,
};

const V1: &str = "minimax/MiniMax-Hailuo-02";
const V2: &str = "minimax/MiniMax-H3";

fn section(minimax: &StandIn, model: &str) -> Value {
    json!({
        "retries": 0,
        "providers": {"minimax": {"base_url": minimax.url()}},
        "prices": {model: {"second": 0.13}},
        "video": {"model": model, "poll_seconds": 0.01, "max_bytes": 100_000},
    })
}

async fn saving(section: Value, path: &Path, order: fn(VideoCall) -> VideoCall) -> Rig {
    let path = path.to_owned();
    Rig::under([OPEN, OPEN], section, move |ctx: Context| order(ctx.video("A city")).save(path.clone())).await
}

fn v1(mut body: Value) -> Response {
    body["base_resp"] = json!({"status_code": 0, "status_msg": "success"});
    ok(body)
}

fn v1_error(code: u32) -> Response {
    ok(json!({"task_id": "", "base_resp": {"status_code": code, "status_msg": "their words"}}))
}

fn v2_error(status: u16, kind: &str) -> Response {
    let error = json!({"type": kind, "message": "their words", "http_code": status.to_string()});
    (StatusCode::from_u16(status).unwrap(), ok(json!({"type": "error", "error": error, "request_id": "1"})))
        .into_response()
}

fn created() -> Response {
    v1(json!({"task_id": "42"}))
}

fn succeeded(url: &str) -> Response {
    ok(json!({"task": {"status": "succeeded", "content": {"url": url}}}))
}

#[tokio::test]
async fn version_1_is_followed_through_failed_polls_and_saved() {
    let (minimax, folder) = (StandIn::start([created()]).await, tempfile::tempdir().unwrap());
    minimax.then([
        v1(json!({"status": "Queueing"})),
        refuses(502, "bad gateway"),
        v1_error(1002),
        "<html>".into_response(),
        v1(json!({"status": "Processing"})),
        v1(json!({"status": "Success", "file_id": 7})),
        v1(json!({"file": {"download_url": format!("{}/film.mp4", minimax.origin)}})),
        "the film".into_response(),
    ]);
    let path = folder.path().join("city.mp4");
    let rig = saving(section(&minimax, V1), &path, |call| {
        call.resolution("1080p").option("prompt_optimizer", false)
    })
    .await;
    let task = rig.begin().await;
    assert_eq!(rig.output_of(&task).await["cost_micros"], 780_000);
    assert_eq!(fs::read_to_string(path).unwrap(), "the film");

    let seen = minimax.seen();
    let body = json!({"model": "MiniMax-Hailuo-02", "prompt": "A city", "duration": 6, "resolution": "1080P", "prompt_optimizer": false});
    assert_eq!((&*seen[0].line, &seen[0].json), ("POST /v1/video_generation", &body));
    assert_eq!(
        [&seen[1].line, &seen[7].line],
        ["GET /v1/query/video_generation?task_id=42", "GET /v1/files/retrieve?file_id=7"]
    );
    let told = json!(rig.task_when(&task, |_| true).await.history).to_string();
    assert!(told.contains("the video is queued") && told.contains("the video is being made"), "{told}");
}

#[tokio::test]
async fn version_1_is_told_the_length_that_was_asked_for() {
    let (minimax, folder) = (StandIn::start([]).await, tempfile::tempdir().unwrap());
    let rig = saving(section(&minimax, V1), &folder.path().join("city.mp4"), |call| call.seconds(10)).await;
    rig.begin().await;
    minimax.await_requests(1).await;
    assert_eq!(minimax.seen()[0].json["duration"], 10);
}

#[tokio::test]
async fn version_2_is_ordered_once_across_a_crash() {
    let minimax =
        StandIn::start([ok(json!({"task_id": "42"})), ok(json!({"task": {"status": "running"}}))]).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("city.mp4");
    let mut rig = saving(section(&minimax, V2), &path, |call| {
        call.seconds(5).first_frame("https://pictures.test/a.png")
    })
    .await;
    let task = rig.begin().await;
    minimax.await_requests(3).await;
    minimax.then([succeeded(&format!("{}/film.mp4", minimax.origin)), "the film".into_response()]);
    rig.crash().await;
    assert_eq!(rig.output_of(&task).await["job_id"], "42");
    assert_eq!(fs::read_to_string(path).unwrap(), "the film");

    let seen = minimax.seen();
    let frame = json!({"type": "image_url", "image_url": {"url": "https://pictures.test/a.png"}, "role": "first_frame"});
    let content = json!([{"type": "text", "text": "A city"}, frame]);
    let body = json!({"model": "MiniMax-H3", "content": content, "duration": 5, "resolution": "2K", "ratio": "adaptive"});
    assert_eq!((&*seen[0].line, &seen[0].json), ("POST /v2/video_generation", &body));
    assert!(seen[1..4].iter().all(|seen| seen.line == "GET /v2/query/video_generation/42"));
}

#[tokio::test]
async fn every_form_of_error_is_told_apart_and_leaves_no_file() {
    let (minimax, inside) = (StandIn::start([]).await, StandIn::start([]).await);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("city.mp4");
    let (one, two) = (
        saving(section(&minimax, V1), &path, |it| it).await,
        saving(section(&minimax, V2), &path, |it| it).await,
    );
    let ended = |task| vec![created(), ok(json!({"task": task}))];
    let fetching = |response| vec![created(), succeeded(&minimax.url()), response];
    let failed =
        json!({"status": "Fail", "base_resp": {"status_code": 1027, "status_msg": "sensitive output"}});
    for (rig, script, kind, words) in [
        (&one, vec![v1_error(1004)], "refused", "did not accept the key"),
        (&one, vec![v1_error(1008)], "refused", "balance"),
        (&one, vec![v1_error(1026)], "refused", "sensitive"),
        (&one, vec![v1_error(2013)], "refused", "their words"),
        (&one, vec![v1_error(1002)], "rate_limited", "1002"),
        (&one, vec![v1_error(1000)], "unavailable", "1000"),
        (&one, vec![v1(json!({"task_id": "../files"}))], "bad_output", "a job ID"),
        (&one, vec![created(), ok(failed)], "failed", "sensitive output"),
        (
            &one,
            vec![created(), v1(json!({"status": "failed", "error_message": "no luck"}))],
            "failed",
            "no luck",
        ),
        (&one, vec![created(), v1_error(1004)], "refused", "1004"),
        (&two, vec![v2_error(400, "bad_request_error")], "refused", "their words"),
        (&two, vec![v2_error(401, "authorized_error")], "refused", "wants a key"),
        (&two, vec![v2_error(402, "insufficient_balance_error")], "refused", "balance"),
        (&two, vec![v2_error(422, "unprocessable_entity_error")], "refused", "422"),
        (&two, vec![v2_error(429, "rate_limit_error")], "rate_limited", "429"),
        (&two, vec![v2_error(500, "server_error")], "unavailable", "500"),
        (&two, ended(json!({"status": "failed", "error": {"message": "no luck"}})), "failed", "no luck"),
        (&two, ended(json!({"status": "cancelled"})), "failed", "cancelled"),
        (&two, ended(json!({"status": "expired"})), "failed", "expired"),
        (&two, vec![created(), succeeded(&inside.url())], "bad_output", "public https address"),
        (
            &two,
            vec![created(), succeeded(&inside.url().replace("http:", "https:"))],
            "bad_output",
            "public https address",
        ),
        (
            &two,
            fetching((StatusCode::FOUND, [("location", inside.url())]).into_response()),
            "bad_output",
            "public https",
        ),
        (&two, fetching(endless("a".repeat(8192))), "too_large", "100000 bytes"),
        (&two, fetching(refuses(403, "expired")), "refused", "HTTP 403"),
    ] {
        minimax.then(script);
        assert_fails(&rig.run().await, kind, words);
    }
    assert_eq!((fs::read_dir(&folder).unwrap().count(), inside.seen().len()), (0, 0));
}

#[tokio::test]
async fn an_order_is_repeated_only_if_it_cannot_have_started_and_is_priced_by_its_resolution() {
    let minimax = StandIn::start([
        v2_error(429, "rate_limit_error"),
        refuses(504, "late"),
        created(),
        succeeded("https://films.test/a"),
    ])
    .await;
    let mut section = section(&minimax, V2);
    section["retries"] = 3.into();
    section["prices"][format!("{V2}:768P")] = json!({"second": 0.08});
    let rig = Rig::start(section, |ctx: Context| ctx.video("A city").resolution("768p").into_future()).await;
    assert_fails(&rig.run().await, "unavailable", "504");
    assert_eq!(rig.run().await["cost_micros"], 480_000);
}

#[tokio::test]
async fn a_job_that_never_ends_times_out() {
    let minimax = StandIn::start([created()]).await;
    minimax.then((0..100).map(|_| v1(json!({"status": "Processing"}))));
    let mut section = section(&minimax, V1);
    section["video"]["timeout_seconds"] = 0.2.into();
    assert_fails(
        &Rig::start(section, |ctx| ctx.video("A city").into_future()).await.run().await,
        "timed_out",
        "job 42",
    );
}

#[tokio::test]
async fn an_order_that_breaks_the_rules_or_the_budget_is_not_sent() {
    let minimax = StandIn::start([]).await;
    let mut section = section(&minimax, V2);
    section["max_cost_cents"] = 100.into();
    type Change = fn(VideoCall) -> VideoCall;
    let orders: [(Change, _, _); 11] = [
        (|it| it.seconds(3), "invalid", "4 to 15"),
        (|it| it.resolution("1080p"), "invalid", "768P and 2K"),
        (|it| it.ratio("adaptive"), "invalid", "ratio"),
        (|it| it.last_frame("a"), "invalid", "needs a first"),
        (|it| it.first_frame("a").reference_image("b"), "invalid", "mixed"),
        (|it| it.reference_audio("a"), "invalid", "needs a reference picture"),
        (|it| it.model(V1).reference_video("a"), "invalid", "first frame"),
        (|it| it.model(V1).option("duration", 60), "invalid", "no option"),
        (|it| it.model(V1).option("Model", "MiniMax-H3"), "invalid", "no option"),
        (|it| it.model("openai/sora"), "invalid", "minimax/"),
        (|it| it.seconds(10), "over_budget", "100 cents"),
    ];
    for (order, kind, words) in orders {
        assert_fails(&saving(section.clone(), Path::new("unused"), order).await.run().await, kind, words);
    }
    assert!(minimax.seen().is_empty());
}

/// Runs itself again with the variables, since a test cannot set its own.
#[tokio::test(flavor = "multi_thread")]
async fn the_config_wins_over_the_variables_and_a_download_gets_no_key() {
    const NAME: &str = "video::the_config_wins_over_the_variables_and_a_download_gets_no_key";
    if env::var("MINIMAX_API_KEY").as_deref() != Ok("from-variable") {
        let usual = StandIn::start([v1_error(1008)]).await;
        let mut again = Command::new(env::current_exe().unwrap());
        again
            .args(["--exact", NAME])
            .env("MINIMAX_API_KEY", "from-variable")
            .env("MINIMAX_BASE_URL", usual.url());
        let ended = again.output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stdout));
        let keys: Vec<_> = usual.seen().iter().map(|seen| seen.headers["authorization"].clone()).collect();
        return assert_eq!(keys, ["Bearer from-variable"]);
    }
    assert!(env::var("MINIMAX_BASE_URL").unwrap().starts_with("http://127.0.0.1:"));
    let (minimax, folder) = (StandIn::start([created()]).await, tempfile::tempdir().unwrap());
    let (key, path) = (folder.path().join("key"), folder.path().join("city.mp4"));
    assert_fails(&saving(json!({}), &path, |it| it).await.run().await, "refused", "balance");

    fs::write(&key, "from-config").unwrap();
    minimax.then([succeeded(&minimax.url()), "the film".into_response()]);
    let mut section = section(&minimax, V2);
    section["providers"]["minimax"]["api_key_file"] = json!(key);
    saving(section, &path, |it| it).await.run().await;
    let seen = minimax.seen();
    assert_eq!(seen[0].headers["authorization"], "Bearer from-config");
    assert!(!seen[2].headers.contains_key("authorization"));
}

#[tokio::test]
async fn code_1024_is_retried_in_an_order_and_in_a_poll() {
    let (minimax, folder) = (StandIn::start([v1_error(1024), created()]).await, tempfile::tempdir().unwrap());
    minimax.then([1024, 1033, 1039].map(v1_error));
    minimax.then([succeeded(&minimax.url()), "the film".into_response()]);
    let mut section = section(&minimax, V2);
    section["retries"] = 1.into();
    let video = saving(section, &folder.path().join("city.mp4"), |it| it).await.run().await;
    assert_eq!(video["job_id"], "42", "{video}");
}

#[tokio::test]
async fn one_approval_covers_the_order_the_polls_and_the_download() {
    let (minimax, folder) = (StandIn::start([created()]).await, tempfile::tempdir().unwrap());
    minimax.then([succeeded(&format!("{}/film.mp4", minimax.origin)), "the film".into_response()]);
    let path = folder.path().join("city.mp4");
    let saved = path.clone();
    let code = move |ctx: Context| ctx.video("A city").save(saved.clone());
    let rig = Rig::under([crate::demands::MODELS_WAIT, OPEN], section(&minimax, V2), code).await;
    let task = rig.begin().await;
    assert_eq!(rig.answer("first", None).await.action["arguments"]["kind"], "video");
    assert_eq!(rig.output_of(&task).await["job_id"], "42");
    assert_eq!(fs::read_to_string(path).unwrap(), "the film");
}
