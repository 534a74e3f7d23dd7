//! An answer that was cut, filtered, refused or broken off does not pass for a whole one.

use serde_json::{Value, json};
use weave::{ai::Answer, prelude::*};

use crate::{
    formats::*,
    rig::{Rig, assert_fails},
    stand_in::*,
    tools::ask,
};

async fn hello(ctx: Context) -> Result<Answer> {
    ctx.ai("Hello").await
}

async fn streamed(ctx: Context) -> Result<Answer> {
    ctx.ai("Hello").stream(|piece| ctx.progress(piece)).await
}

fn delta(delta: Value, finish: Value) -> Value {
    json!({"choices": [{"delta": delta, "finish_reason": finish}]})
}

#[tokio::test]
async fn only_a_natural_end_gives_an_answer() {
    let (cut, filtered, broken) = ("cut off", "filter", "broke off");
    for (name, reasons) in [
        (
            "openai/a",
            &[
                ("length", cut),
                ("content_filter", filtered),
                ("error", broken),
                ("abort", broken),
                ("tool_calls", "holds none"),
            ][..],
        ),
        (
            "anthropic/a",
            &[
                ("max_tokens", cut),
                ("model_context_window_exceeded", cut),
                ("refusal", "refused"),
                ("pause_turn", broken),
            ],
        ),
        (
            "gemini/a",
            &[("MAX_TOKENS", cut), ("SAFETY", filtered), ("RECITATION", filtered), ("OTHER", broken)],
        ),
        ("ollama/a", &[("length", cut)]),
    ] {
        let model = StandIn::start([ok(text_of(name, "Whole", None))]).await;
        let rig = Rig::start(section(&model, name), hello).await;
        assert_eq!(rig.run().await["value"], "Whole");
        for (reason, words) in reasons {
            model.then([ok(text_of(name, "The first half", Some(reason)))]);
            assert_fails(&rig.run().await, "bad_output", words);
        }
    }
}

#[tokio::test]
async fn a_blocked_prompt_and_an_incomplete_response_say_why() {
    let model = StandIn::start([ok(json!({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))]).await;
    assert_fails(&Rig::start(section(&model, "gemini/a"), hello).await.run().await, "bad_output", "filter");

    let parts = json!([{"text": "Here:"}, {"inlineData": {"mimeType": "image/png", "data": "AAEC"}}]);
    model.then([ok(
        json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}),
    )]);
    assert_fails(&Rig::start(section(&model, "gemini/a"), hello).await.run().await, "bad_output", "media");

    let rig = Rig::start(section(&model, "openai/gpt-5-pro"), hello).await;
    let mut cut = response_text("Half");
    cut["status"] = "incomplete".into();
    cut["incomplete_details"] = json!({"reason": "max_output_tokens"});
    let refusal = json!([{"type": "message", "content": [{"type": "refusal", "refusal": "I will not"}]}]);
    for (answer, words) in [(cut, "cut off"), (response(refusal), "I will not")] {
        model.then([ok(answer)]);
        assert_fails(&rig.run().await, "bad_output", words);
    }
}

#[tokio::test]
async fn a_stream_must_say_that_it_ended_well() {
    let half = || delta(json!({"content": "Half"}), Value::Null);
    let ended = |last: Value| events_of(format!("data: {}\n\ndata: {last}\n\ndata: [DONE]\n\n", half()));
    let of_claude = |last: Value| {
        let text = json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Half"}});
        sse(&[text, last, json!({"type": "message_stop"})])
    };
    let text = json!({"type": "response.output_text.delta", "delta": "Half"});
    let mut cut = response(json!([]));
    cut["status"] = "incomplete".into();
    cut["incomplete_details"] = json!({"reason": "content_filter"});
    for (name, streams) in [
        (
            "openai/a",
            vec![
                (ended(delta(json!({}), json!("length"))), "cut off"),
                (ended(delta(json!({}), json!("error"))), "broke off"),
                (ended(delta(json!({"refusal": "No more"}), json!("stop"))), "refused"),
                (ended(half()), "broke off"),
                (ended(json!({"base_resp": {"status_code": 1002, "status_msg": "rate limit"}})), "broke off"),
            ],
        ),
        (
            "anthropic/a",
            vec![
                (of_claude(json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}})), "refused"),
                (of_claude(json!({"type": "error", "error": {"type": "overloaded_error"}})), "broke off"),
            ],
        ),
        ("gemini/a", vec![(sse(&[gemini(json!([{"text": "Half"}]), "SAFETY")]), "filter")]),
        (
            "ollama/a",
            vec![(events_of("{\"message\": {\"content\": \"Half\"}, \"done\": false}\n"), "broke off")],
        ),
        (
            "openai/gpt-5-pro",
            vec![
                (sse(&[text.clone(), json!({"type": "response.incomplete", "response": cut})]), "filter"),
                (sse(&[text]), "broke off"),
            ],
        ),
    ] {
        let model = StandIn::start([]).await;
        let rig = Rig::start(section(&model, name), streamed).await;
        for (index, (stream, words)) in streams.into_iter().enumerate() {
            model.then([stream]);
            assert_fails(&rig.run().await, "bad_output", words);
            assert_eq!(model.seen().len(), index + 1, "a piece was out, so nothing may be repeated");
        }
    }
}

#[tokio::test]
async fn a_stream_with_a_finish_reason_needs_no_done_event() {
    let mut last = delta(json!({"content": "Whole"}), json!("stop"));
    last["usage"] = json!({"prompt_tokens": 1000, "completion_tokens": 100});
    let model = StandIn::start([sse(&[last])]).await;
    let answer = Rig::start(section(&model, "minimax/a"), streamed).await.run().await;
    assert_eq!((&answer["value"], &answer["usage"]["output_tokens"]), (&json!("Whole"), &json!(100)));
}

#[tokio::test]
async fn a_cut_turn_calls_no_tool_and_a_cut_typed_answer_is_no_value() {
    let call = json!({"type": "tool_use", "id": "a", "name": "worker__wipe", "input": {}});
    let model =
        StandIn::start([ok(claude(json!([call]), "max_tokens")), ok(text_of("anthropic/a", "Done", None))])
            .await;
    let rig = Rig::start(section(&model, "anthropic/a"), ask).await;
    assert_fails(&rig.run().await, "bad_output", "cut off");
    assert!(rig.effects.lock().is_empty());

    let model =
        StandIn::start([ok(text_of("openai/a", r#"{"value": 1} but on second"#, Some("length")))]).await;
    let rig = Rig::start(section(&model, "openai/a"), |ctx| ctx.ai("Count").typed::<u8>()).await;
    assert_fails(&rig.run().await, "bad_output", "cut off");
}

#[tokio::test]
async fn a_cut_answer_is_charged_once_and_is_an_error_in_a_replay_too() {
    let model = StandIn::start([ok(text_of("openai/a", "Half", Some("length")))]).await;
    let prices = json!({"openai/small": {"input": 10, "output": 100}});
    let section = model.section(json!({"prices": prices, "max_tokens": 150, "daily_budget_cents": 100}));
    let mut rig = Rig::start(section, async |ctx: Context| {
        let is_error = ctx.ai("Hello").await.is_err();
        ctx.ai("Again").await?;
        Ok(is_error)
    })
    .await;
    let task = rig.begin().await;
    model.await_requests(2).await;
    model.then([says("Whole")]);
    rig.crash().await;
    assert_eq!((rig.output_of(&task).await, model.seen().len()), (json!(true), 3));

    let section = model.section(json!({"prices": prices, "max_tokens": 150}));
    let rig = Rig::start(section, async |ctx: Context| {
        Ok((ctx.ai("Hello").await.is_err(), ctx.budget_remaining().await?))
    });
    model.then([ok(text_of("openai/a", "Half", Some("content_filter")))]);
    let call = rig.await;
    let call = call.cluster.caller("ada").unwrap().call::<_, Value>("asker", "run", &json!({}));
    assert_eq!(call.budget(5).await.unwrap(), json!([true, 3]));
}

#[tokio::test]
async fn code_that_asks_for_a_partial_answer_gets_its_text_and_the_reason() {
    let call =
        json!({"id": "a", "type": "function", "function": {"name": "worker__wipe", "arguments": "{}"}});
    let model = StandIn::start([
        ok(chat(json!({"content": "Half", "tool_calls": [call]}), "length")),
        events_of(piece("Hel")),
        ok(text_of("openai/a", "", Some("content_filter"))),
    ])
    .await;
    let rig = Rig::start(model.section(json!({})), async |ctx: Context| {
        let ask = |prompt| ctx.ai(prompt).allow_partial();
        let (cut, broken) =
            (ask("One").tools(ctx.tools()).await?, ask("Two").stream(|it| ctx.progress(it)).await?);
        Ok(([cut, broken].map(|it| (it.value, it.is_truncated, it.incomplete)), ask("Three").await.is_err()))
    })
    .await;
    assert_eq!(rig.run().await, json!([[["Half", true, "max_tokens"], ["Hel", true, "broken_off"]], true]));
    assert!(rig.effects.lock().is_empty());
}
