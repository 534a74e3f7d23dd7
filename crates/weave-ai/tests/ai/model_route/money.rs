//! At these prices a scripted answer costs 2 cents, and a request for 250 tokens sets 3 aside.

use super::*;

fn priced(mut more: Value) -> Value {
    let price = json!({"input": 10, "output": 100});
    more["prices"] = json!({"inhouse/small": price, "claude/small": price});
    more
}

fn lines(events: &[Value]) -> axum::response::Response {
    events_of(String::from_iter(events.iter().map(|event| format!("event: x\r\ndata: {event}\r\n\r\n"))))
}

#[tokio::test]
async fn the_tasks_budget_is_charged_by_reported_usage_and_stops_the_next_request() {
    let mut of_claude = vec![json!({"type": "message_start", "message": {"usage": {"input_tokens": 1000}}})];
    of_claude.extend(vec![json!({"type": "content_block_delta"}); 20]);
    of_claude.push(json!({"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}));
    let script = [refuses(503, "down"), says("one"), streams(&["two"]), lines(&of_claude)];
    let mut at = Setup::start(OPEN, priced(json!({})), script).await;
    at.task = at.sidecar.task("ada", Some(7)).await;

    let request = chat("Hello", json!({"max_tokens": 250}));
    assert_refused(at.post(CHAT, &request).await, 503, "down").await;
    for path in [CHAT, CHAT, "claude/messages"] {
        let answer = at.post(path, &request).await.error_for_status().unwrap().text().await.unwrap();
        assert!(!answer.contains("error"), "{answer}");
    }
    assert_refused(at.post(CHAT, &request).await, 402, "budget does not cover").await;
    assert_refused(at.post(CHAT, chat("Hello", json!({"model": "free"}))).await, 402, "has no price").await;
    assert_eq!(at.model.seen().len(), 4);
    // One cent is left.
    at.model.then([says("last")]);
    assert_eq!(at.post(CHAT, chat("Hello", json!({"max_tokens": 50}))).await.status(), 200);
}

#[tokio::test]
async fn under_a_budget_a_request_gets_a_limit_and_its_stream_reports_usage_unseen() {
    let stream = || {
        let usage = json!({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}});
        events_of(format!("{}data: {usage}\n\ndata: [DONE]\n\n", piece("Hi")))
    };
    let ai = priced(json!({"daily_budget_cents": 5, "max_tokens": 250}));
    let at = Setup::start(OPEN, ai, [stream(), stream()]).await;

    let answer = at.post(CHAT, chat("Hello", json!({"stream": true}))).await.text().await.unwrap();
    assert_eq!(answer, format!("{}\n\ndata: [DONE]\n\n", piece("Hi")));
    let asking =
        chat("Hello", json!({"stream": true, "stream_options": {"include_usage": true}, "max_tokens": 250}));
    assert_eq!(at.model.seen()[0].json, asking);
    assert!(at.post(CHAT, &asking).await.text().await.unwrap().contains("prompt_tokens"));
    assert_refused(at.post(CHAT, &asking).await, 402, "today's budget").await;
}

#[tokio::test]
async fn an_answer_that_breaks_off_stays_charged_at_its_estimate() {
    let at = Setup::start(OPEN, priced(json!({"daily_budget_cents": 5})), [events_of(piece("Hel"))]).await;
    let request = chat("Hello", json!({"max_tokens": 250}));
    assert_refused(at.post(CHAT, &request).await, 200, "broke off").await;
    assert_refused(at.post(CHAT, &request).await, 402, "today's budget").await;
}
