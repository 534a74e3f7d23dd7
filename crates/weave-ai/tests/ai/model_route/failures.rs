//! Providers that are slow, broken or endless.

use std::{convert::Infallible, io};

use axum::body::Body;
use futures::{StreamExt, stream};
use http::StatusCode;

use super::*;

fn forever(text: String) -> Body {
    Body::from_stream(stream::repeat(Ok::<_, Infallible>(bytes::Bytes::from(text))))
}

#[tokio::test]
async fn a_slow_provider_is_a_timeout_before_and_after_its_first_piece() {
    let at = Setup::start(OPEN, json!({"timeout_seconds": 0.5}), []).await;
    assert_refused(at.post(CHAT, hello()).await, 504, "did not finish within 500ms").await;
    at.model.then([stalls_after(piece("Hel")), endless(": waiting\n\n".into())]);
    assert_refused(at.post(CHAT, hello()).await, 200, "did not finish within 500ms").await;
    assert_refused(at.post(CHAT, hello()).await, 200, "did not finish within 500ms").await;
}

#[tokio::test]
async fn an_endless_answer_stream_or_line_ends_at_its_limit() {
    let filler = "x".repeat(1 << 20);
    let script = [
        forever(filler.clone()).into_response(),
        events_of(forever(filler.clone())),
        endless(piece(&filler)),
    ];
    let at = Setup::start(OPEN, json!({}), script).await;
    for (status, limit) in [(502, 16 << 20), (200, 16 << 20), (200, 64 << 20)] {
        assert_refused(at.post(CHAT, hello()).await, status, &format!("is over {limit} bytes")).await;
    }
}

#[tokio::test]
async fn a_broken_answer_ends_as_an_error_that_the_client_reads() {
    let cut = |text: String| {
        let error = stream::once(async { tokio::time::sleep(std::time::Duration::from_millis(200)).await });
        Body::from_stream(stream::iter([Ok(text)]).chain(error.map(|()| Err(io::Error::other("gone")))))
    };
    let at = Setup::start(OPEN, json!({}), []).await;
    for (path, answer, status, words) in [
        (CHAT, cut("{".into()).into_response(), 502, "broke off"),
        (CHAT, "<html>Sign in to the network</html>".into_response(), 502, "is not JSON"),
        (CHAT, events_of(cut(piece("Hel"))), 200, "\ndata: {\"error\""),
        (CHAT, events_of(piece("Hel") + "data: {\"cho"), 200, "\n\n\ndata: {\"error\""),
        ("inhouse/responses", events_of(piece("Hel")), 200, "event: error\n"),
        (
            CHAT,
            refuses(401, &format!("bad key {}", &KEY[..12])),
            502,
            "did not accept the sidecar's key (HTTP 401)\"",
        ),
        (CHAT, (StatusCode::FOUND, [("location", "/v1/other")]).into_response(), 502, "redirect"),
        (CHAT, ([("content-encoding", "compress")], "?").into_response(), 502, "compressed"),
        (CHAT, refuses(429, &format!("slow down, {KEY}")), 429, "slow down, [key]"),
    ] {
        at.model.then([answer]);
        assert_refused(at.post(path, hello()).await, status, words).await;
    }
    for no_stream in ["<html></html>".into_response(), says("Hello")] {
        at.model.then([no_stream]);
        assert_refused(at.post(CHAT, chat("Hello", json!({"stream": true}))).await, 200, "broke off").await;
    }
}

#[tokio::test]
async fn a_stream_is_the_same_however_it_is_cut_and_a_key_in_it_is_masked() {
    let of_ollama = format!("{{\"response\": \"é {KEY}\", \"done\": false}}\n{{\"done\": true}}");
    let of_openai = format!(": hello\n\n{}data: [DONE]\n\n", piece(&format!("é {KEY}")));
    let at = Setup::start(OPEN, json!({}), []).await;
    for (path, media_type, text) in
        [("local/api/generate", "application/x-ndjson", of_ollama), (CHAT, "text/event-stream", of_openai)]
    {
        for size in [1, 7, 1000] {
            let pieces =
                Vec::from_iter(text.as_bytes().chunks(size).map(|it| Ok::<_, Infallible>(it.to_vec())));
            at.model.then([
                ([("content-type", media_type)], Body::from_stream(stream::iter(pieces))).into_response()
            ]);
            let passed = at.post(path, hello()).await.text().await.unwrap();
            assert_eq!(passed, text.replace(KEY, "[key]"), "{size}");
        }
    }
}
