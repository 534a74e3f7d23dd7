//! Calls across a short absence of the callee, or of a policy.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use weave_a2a::TaskState::Working;
use weave_agent::{Capability, Context, Node, Workflow};
use weave_authz::{Direction, Verdict};

use super::line::{Line, Link, relay_to};
use crate::world::{PATIENCE, until};

#[tokio::test]
async fn no_durable_call_fails_when_its_callee_is_away_for_a_second() {
    let line = Line::new().await;
    let _front = line.start_with(PATIENCE, relay_to("back").durable()).await;
    line.ended(&line.submit("echo", json!("connect")).await).await;
    line.link.send_replace(Link::Down);
    let jobs = join_all((0..12).map(|_| line.submit("echo", json!("hi")))).await;
    sleep(Duration::from_secs(1)).await;
    line.link.send_replace(Link::Up);

    for job in jobs {
        let ended = line.ended(&job).await;
        assert_eq!(ended.output(), "hi", "{}", ended.status.text());
    }
}

#[tokio::test]
async fn a_workflow_waits_to_start_while_policy_cannot_decide_at_either_end() {
    let line = Line::new().await;
    let job = Capability::new("job", |ctx: Context, _: Value| async move {
        let workflow = Workflow::new().node(Node::new("only", "back", "echo").input("hi"));
        workflow.run(&ctx).await?.get::<String>("only")
    });
    let _front = line.start_with(PATIENCE, job).await;
    line.back.policy.set(|_| Verdict::unavailable("away"));
    line.front.policy.set(|input| match input.direction() {
        Direction::Outbound => Verdict::unavailable("away"),
        _ => Verdict::allow(),
    });
    let parent = line.submit("", json!({})).await;
    for end in [&line.front, &line.back] {
        let asked = || end.policy.asked().iter().filter(|input| input["action"] == "echo").count();
        until(async || asked() >= 2).await;
        end.policy.allow_all();
    }
    assert_eq!(line.ended(&parent).await.output(), "hi");
}

#[tokio::test]
async fn a_call_that_runs_out_of_time_in_an_outage_gives_the_cause() {
    let line = Line::new().await;
    let _front = line.start_with(Duration::from_secs(2), relay_to("back").durable()).await;
    let parent = line.submit("gated", json!(1)).await;
    line.child_is(Working).await;
    line.link.send_replace(Link::Down);
    let status = line.ended(&parent).await.status.text();
    assert_eq!(status.lines().next(), Some("a call to another agent could not reach it"));
}

#[tokio::test]
async fn a_policy_that_cannot_decide_does_not_open_the_circuit() {
    let line = Line::new().await;
    let bob = line.world.member("bob").outbound();
    line.back.policy.set(|_| Verdict::unavailable("away"));
    for _ in 0..8 {
        bob.call::<_, String>("back", "echo", "hi").await.unwrap_err();
    }
    line.back.policy.allow_all();
    assert_eq!(bob.call::<_, String>("back", "echo", "hi").await.unwrap(), "hi");
}
