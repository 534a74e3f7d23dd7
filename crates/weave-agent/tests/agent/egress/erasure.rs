//! What a sidecar keeps beside a task goes when the task is erased.

use serde_json::json;
use weave_a2a::{Message, TaskId};
use weave_agent::operator::{EraseTasks, Erasure};

use super::{send, shop::Shop};

async fn erase(shop: &Shop, task: &TaskId) {
    let operator = shop.line.world.member("operator").outbound().operator("front").unwrap();
    let erased = operator.erase(&EraseTasks { of: Erasure::Task(task.clone()), force: true }).await.unwrap();
    assert_eq!(erased.tasks, 1);
}

/// A task in the context `customer` that has detached a refund in the context `order`, and has ended.
async fn refunded(shop: &mut Shop, caller: &str, order: &str) -> TaskId {
    let (task, job) = shop.job_of(caller, Message::user("go").with_context("customer".into())).await;
    let mut refund = send("deploy", json!({"order": order}));
    refund["message"]["contextId"] = order.into();
    let answer = shop.call(&[job.header(), ("x-weave-detach", "true")], "SendMessage", refund).await;
    assert!(answer["result"].is_object(), "{answer}");
    let client = shop.line.world.member(caller).outbound().client("front").unwrap();
    client.cancel_task(task).await.unwrap().id
}

#[tokio::test]
async fn its_calls_input_and_the_ids_that_were_chosen_go_and_another_callers_stay() {
    let mut shop = Shop::open().await;
    // A claim on the upstream's own ID for a task holds nothing that a caller chose.
    let kept = async |shop: &Shop| -> Vec<_> {
        shop.line
            .records()
            .await
            .into_iter()
            .filter(|(key, _)| !key.starts_with("sidecar/v1/task/"))
            .collect()
    };
    refunded(&mut shop, "bob", "B-1").await;
    let before = kept(&shop).await;
    let task = refunded(&mut shop, "alice", "A-17").await;
    assert_eq!(kept(&shop).await.len(), before.len() + 3);
    erase(&shop, &task).await;
    assert_eq!(kept(&shop).await, before);
}
