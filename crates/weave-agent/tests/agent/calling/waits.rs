//! A call's default limit counts its child's work, and not its wait for a person.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use weave_a2a::TaskState::{AuthRequired, Canceled, Working};
use weave_agent::{Capability, Context, Node, Workflow};

use super::line::{LIMIT, Line, relay_to};

/// Also past the ten seconds that a chain's deadline adds to a limit.
const PAST_THE_DEADLINE: Duration = LIMIT.saturating_add(Duration::from_secs(11));

fn workflow() -> Capability {
    Capability::new("job", |ctx: Context, _: Value| async move {
        let node = Node::new("only", "back", "deploy").inactivity_timeout(LIMIT);
        Workflow::new().node(node).run(&ctx).await?.get::<Value>("only")
    })
}

/// Calls itself once, and then `back`. It reports progress meanwhile, which must not hide the wait.
fn two_hops() -> Capability {
    Capability::new("job", |ctx: Context, (hop, _): (String, Value)| async move {
        if hop != "inner" {
            return Ok(ctx.call::<_, Value>("front", "job", &("inner", ())).await?);
        }
        let reporting = async {
            ctx.sleep(Duration::from_secs(2)).await?;
            ctx.progress("still here").await
        };
        Ok(tokio::join!(ctx.call("back", "deploy", &()).into_future(), reporting).0?)
    })
}

#[tokio::test]
async fn an_approval_may_take_longer_than_the_default_limit() {
    let approved_late = async |job: fn() -> Capability, restarts: bool| {
        let line = Line::new().await;
        let mut front = Some(line.start(job()).await);
        let parent = line.submit("deploy", json!({})).await;
        line.child_is(AuthRequired).await;
        let crashed = front.take_if(|_| restarts).map(drop);
        sleep(PAST_THE_DEADLINE).await;
        if crashed.is_some() {
            front = Some(line.start(job()).await);
            sleep(LIMIT).await;
        }
        assert_eq!(line.alice().get_task(parent.clone()).await.unwrap().status.state, Working);
        line.approve().await;
        assert_eq!(line.ended(&parent).await.output(), true);
        drop(front);
    };
    tokio::join!(
        Box::pin(approved_late(|| relay_to("back"), false)),
        Box::pin(approved_late(|| relay_to("back").durable(), true)),
        Box::pin(approved_late(|| workflow().durable(), false)),
        Box::pin(approved_late(|| two_hops().durable(), false)),
    );
}

#[tokio::test]
async fn the_default_limit_still_ends_a_child_that_only_works() {
    let line = Line::new().await;
    let _front = line.start(relay_to("back").durable()).await;
    let parent = line.submit("gated", json!(1)).await;
    assert_eq!(line.ended(&parent).await.status.text(), "a call to another agent timed out");
    line.child_is(Canceled).await;
}
