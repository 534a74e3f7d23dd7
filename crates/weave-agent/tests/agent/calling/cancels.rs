//! A task's end reaches its children, whatever is in the way.

use std::time::Duration;

use serde_json::{Value, json};
use weave_a2a::{
    ErrorKind, TaskId,
    TaskState::{AuthRequired, Canceled, Completed, Working},
    Timestamp,
};
use weave_agent::{Capability, Context};
use weave_authz::{Direction, Verdict};

use super::{
    foreign::{Endless, serve},
    line::{Line, Link, relay_to},
};
use crate::world::{PATIENCE, ask, id, task, until};

const LONG: Duration = Duration::from_secs(3600);

fn cancels_tried(line: &Line) -> usize {
    let is_cancel = |input: &&Value| input["operation"] == "CancelTask" && input["direction"] == "outbound";
    line.front.policy.asked().iter().filter(is_cancel).count()
}

/// Keeps a restarted task from running again, so that only what is stored can lead to its child.
fn hold_replays(line: &Line) {
    line.front.policy.set(|input| match (input.direction(), input.operation()) {
        (Direction::Inbound, "SendMessage") => Verdict::unavailable("not now"),
        _ => Verdict::allow(),
    });
}

#[tokio::test]
async fn after_a_restart_a_cancel_is_judged_with_its_calls_chain_and_input() {
    for job in [|| relay_to("back").durable(), || relay_to("back")] {
        let line = Line::new().await;
        line.front.policy.set(|input| {
            let seen = json!(input);
            let is_known = seen["chain"] == json!([id("alice")])
                && seen["chain_attested_by"].is_null()
                && seen["arguments"]["to"] == "staging";
            match input.direction() == Direction::Inbound || is_known {
                true => Verdict::allow(),
                false => Verdict::denied(),
            }
        });
        let front = line.start_with(LONG, job()).await;
        let parent = line.submit("deploy", json!({"to": "staging", "notes": "x".repeat(20_000)})).await;
        line.child_is(AuthRequired).await;
        line.link.send_replace(Link::Down);
        line.alice().cancel_task(parent).await.unwrap();
        drop(front);

        let _front = line.start_with(LONG, job()).await;
        line.link.send_replace(Link::Up);
        line.child_is(Canceled).await;
    }
}

#[tokio::test]
async fn a_child_whose_first_answer_was_lost_in_a_crash_is_canceled() {
    let line = Line::new().await;
    let front = line.start_with(LONG, relay_to("back").durable()).await;
    line.ended(&line.submit("echo", json!("connect")).await).await;
    line.link.send_replace(Link::OneWay);
    let parent = line.submit("deploy", json!({})).await;
    line.child_is(AuthRequired).await;
    drop(front);

    line.link.send_replace(Link::Up);
    hold_replays(&line);
    let _front = line.start_with(LONG, relay_to("back").durable()).await;
    line.alice().cancel_task(parent).await.unwrap();
    line.child_is(Canceled).await;
    assert_eq!(line.children().await, [Canceled, Completed]);
}

#[tokio::test]
async fn such_a_child_is_found_at_an_agent_that_is_not_built_on_weave() {
    let (line, endless) = (Line::new().await, Endless::new(0));
    let _other = serve(&line.world, &line.world.member("other"), true, endless.clone()).await;
    let front = line.start_with(LONG, relay_to("other").durable()).await;
    let parent = line.submit("work", json!({})).await;
    until(async || endless.states().await == [Working]).await;
    drop(front);

    hold_replays(&line);
    let _front = line.start_with(LONG, relay_to("other").durable()).await;
    line.alice().cancel_task(parent).await.unwrap();
    until(async || endless.states().await == [Canceled]).await;
}

#[tokio::test]
async fn a_send_to_such_an_agent_is_not_repeated_after_a_crash() {
    let (line, endless) = (Line::new().await, Endless::new(0));
    let _other = serve(&line.world, &line.world.member("other"), true, endless.clone()).await;
    let front = line.start_with(LONG, relay_to("other").durable()).await;
    line.submit("work", json!({})).await;
    until(async || endless.states().await == [Working]).await;
    drop(front);

    endless.answers.add_permits(2);
    let _front = line.start_with(LONG, relay_to("other").durable()).await;
    let is_poll = |input: &Value| input["operation"] == "GetTask" && input["direction"] == "outbound";
    until(async || line.front.policy.asked().iter().any(is_poll) || endless.states().await.len() > 1).await;
    assert_eq!(endless.states().await, [Working]);
}

#[tokio::test]
async fn a_call_outside_a_task_can_cancel_what_it_gives_up() {
    let (line, endless) = (Line::new().await, Endless::new(0));
    let _other = serve(&line.world, &line.world.member("other"), true, endless.clone()).await;
    for (target, capability) in [("back", "gated"), ("other", "work")] {
        let call =
            line.front.outbound().call::<_, Value>(target, capability, &1).timeout(LONG).cancel_on_drop();
        let states = async || if target == "back" { line.children().await } else { endless.states().await };
        tokio::select! {
            answer = call.into_future() => panic!("{answer:?}"),
            () = until(async || states().await == [Working]) => {}
        }
        until(async || states().await == [Canceled]).await;
    }
}

#[tokio::test]
async fn a_call_that_is_canceled_before_it_gets_through_starts_nothing() {
    let line = Line::new().await;
    let _front = line.start_with(LONG, relay_to("back").durable()).await;
    line.ended(&line.submit("echo", json!("connect")).await).await;
    line.link.send_replace(Link::Down);
    let sends = || line.front.policy.asked().iter().filter(|input| input["action"] == "deploy").count();
    let parent = line.submit("deploy", json!({})).await;
    until(async || sends() >= 2).await;
    line.alice().cancel_task(parent).await.unwrap();

    line.link.send_replace(Link::Up);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(line.children().await, [Completed]);
}

#[tokio::test]
async fn a_cancel_is_tried_until_its_callee_is_back_and_policy_allows_it() {
    let line = Line::new().await;
    let _front = line.start_with(LONG, relay_to("back").durable()).await;
    let parent = line.submit("deploy", json!({})).await;
    line.child_is(AuthRequired).await;
    line.link.send_replace(Link::Down);
    line.alice().cancel_task(parent).await.unwrap();
    until(async || cancels_tried(&line) > 10).await;

    line.back.policy.deny_all();
    line.link.send_replace(Link::Up);
    until(async || line.back.policy.asked().iter().any(|input| input["operation"] == "CancelTask")).await;
    line.back.policy.allow_all();
    line.child_is(Canceled).await;
}

#[tokio::test]
async fn a_call_that_timed_out_or_was_dropped_is_canceled_while_its_parent_goes_on() {
    for is_dropped in [false, true] {
        let line = Line::new().await;
        let job = Capability::new("job", move |ctx: Context, _: Value| async move {
            let call = ctx.call::<_, Value>("back", "deploy", &());
            if is_dropped {
                tokio::select! { _ = call.into_future() => {}, _ = ctx.next_message() => {} }
            } else {
                call.timeout(Duration::from_secs(2)).await.unwrap_err();
            }
            ctx.sleep(PATIENCE * 4).await
        });
        let _front = line.start_with(LONG, job.durable()).await;
        let parent = line.submit("", json!({})).await;
        line.child_is(AuthRequired).await;
        line.front.policy.set(|input| match input.operation() {
            "CancelTask" => Verdict::unavailable("not now"),
            _ => Verdict::allow(),
        });
        let nudge = weave_a2a::Message::user("never mind").with_task(parent.clone());
        line.alice().send_message(weave_a2a::SendMessage::from(nudge).returning_immediately()).await.unwrap();
        until(async || cancels_tried(&line) > 0).await;

        line.front.policy.allow_all();
        line.child_is(Canceled).await;
        assert_eq!(line.alice().get_task(parent).await.unwrap().status.state, Working);
    }
}

#[tokio::test]
async fn an_agent_that_keeps_nothing_cancels_its_children_as_it_stops() {
    let line = Line::new().await;
    let builder = line.front.builder().capability(relay_to("back")).drain_timeout(Duration::from_millis(200));
    let front = line.front.start(builder).await;
    line.submit("deploy", json!({})).await;
    line.child_is(AuthRequired).await;
    front.stop().await;
    line.child_is(Canceled).await;
}

#[tokio::test]
async fn a_key_cancels_only_its_own_callers_task() {
    let line = Line::new().await;
    let client = |name| line.world.member(name).outbound().client("back").unwrap();
    let send = ask("deploy", json!({})).returning_immediately();
    let started = task(client("alice").with_idempotency_key("k.1").send_message(send).await);
    let alias = || TaskId::from("key..k.1");
    assert_eq!(client("bob").cancel_task(alias()).await.unwrap_err().kind(), ErrorKind::TaskNotFound);
    assert_eq!(client("alice").cancel_task(alias()).await.unwrap().id, started.id);
}

#[tokio::test]
async fn a_cancel_is_dropped_once_the_childs_deadline_has_passed() {
    let line = Line::new().await;
    let deadline = Timestamp::now().after(Duration::from_secs(5));
    let job = Capability::new("job", move |ctx: Context, _: Value| async move {
        Ok(ctx.call::<_, Value>("back", "deploy", &()).deadline(deadline).await?)
    });
    let _front = line.start_with(LONG, job).await;
    let parent = line.submit("", json!({})).await;
    line.child_is(AuthRequired).await;
    line.link.send_replace(Link::Down);
    line.alice().cancel_task(parent).await.unwrap();

    tokio::time::sleep(deadline.remaining() + Duration::from_secs(3)).await;
    let tries = cancels_tried(&line);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(tries > 0);
    assert_eq!(cancels_tried(&line), tries);
}
