//! Budgets. At these prices a scripted answer costs 2 cents, and a request sets about 2 aside.

use serde_json::{Value, json};
use weave::prelude::*;

use crate::{
    rig::{Rig, assert_fails},
    stand_in::*,
};

fn priced(model: &StandIn, mut more: Value) -> Value {
    more["prices"] = json!({"openai/small": {"input": 10, "output": 100}});
    more["max_tokens"] = 150.into();
    model.section(more)
}

#[tokio::test]
async fn the_tasks_budget_is_charged_by_real_usage_and_stops_the_next_request() {
    let model = StandIn::start([refuses(503, "down"), says("one"), says("two")]).await;
    let rig = Rig::start(priced(&model, json!({})), async |ctx: Context| {
        let mut left = Vec::new();
        while ctx.ai("Hello").await.is_ok() {
            left.push(ctx.budget_remaining().await?);
        }
        Ok(left)
    });
    let rig = rig.await;
    let call = rig.cluster.caller("ada").unwrap().call::<_, Value>("asker", "run", &json!({}));
    assert_eq!(call.budget(5).await.unwrap(), json!([3, 1]));
    assert_eq!(model.seen().len(), 3);
}

#[tokio::test]
async fn a_budget_refuses_a_model_with_no_price() {
    let model = StandIn::start([says("Hi")]).await;
    let rig = Rig::start(model.section(json!({})), |ctx| ctx.ai("Hello").into_future()).await;
    let call = rig.cluster.caller("ada").unwrap().call::<_, Value>("asker", "run", &json!({}));
    assert_fails(&call.budget(500).await.unwrap(), "over_budget", "has no price");
    assert!(model.seen().is_empty());
}

#[tokio::test]
async fn the_days_budget_holds_across_tasks() {
    let model = StandIn::start([says("one"), says("two"), says("three")]).await;
    let rig =
        Rig::start(priced(&model, json!({"daily_budget_cents": 5})), |ctx| ctx.ai("Hello").into_future())
            .await;
    for _ in 0..2 {
        assert_eq!(rig.run().await["usage"]["cost_micros"], 20_000);
    }
    assert_fails(&rig.run().await, "over_budget", "today's budget");
}

#[tokio::test]
async fn a_limit_on_cost_ends_a_tool_loop() {
    let model = StandIn::start((0..9).map(|_| calls(&[("worker__add", json!({"a": 1, "b": 1}))]))).await;
    let ask =
        |ctx: Context| ctx.ai("Go on").tools(Tools::default().tag("math")).max_cost_cents(5).into_future();
    assert_fails(
        &Rig::start(priced(&model, json!({})), ask).await.run().await,
        "over_budget",
        "limit of 5 cents",
    );
    assert_eq!(model.seen().len(), 2);
}
