//! What a sidecar keeps beside a task goes when the task is erased.

use serde_json::json;
use weave_a2a::{Message, TaskId, Timestamp};
use weave_agent::operator::{EraseTasks, Erasure};
use weave_tasks::TaskLog;

use super::{send, shop::Shop};
use crate::world::{PATIENCE, id, until};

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

#[tokio::test]
async fn a_calls_input_goes_even_if_the_task_that_made_it_has_been_pruned() {
    let mut shop = Shop::open().await;
    let holds = async |shop: &Shop, order: &str| format!("{:?}", shop.line.records().await).contains(order);
    for (caller, order) in [("alice", "A-1"), ("bob", "B-1"), ("carol", "C-1")] {
        let task = refunded(&mut shop, caller, order).await;
        let later = Timestamp::now().after(PATIENCE);
        until(async || shop.line.store.prune(later, 1).await.unwrap() == 1).await;
        let of = match caller {
            "alice" => Erasure::Task(task),
            "bob" => Erasure::Origin(id("bob")),
            _ => Erasure::Context("customer".into()),
        };
        assert!(holds(&shop, order).await);
        let operator = shop.line.world.member("operator").outbound().operator("front").unwrap();
        assert_eq!(operator.erase(&EraseTasks { of, force: false }).await.unwrap().tasks, 0);
        assert!(!holds(&shop, order).await, "{order}");
    }
}
