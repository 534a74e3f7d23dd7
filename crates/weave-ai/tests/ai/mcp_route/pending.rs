//! Calls that wait for approval, and MCP tasks.

use futures::future::join_all;

use super::*;

/// A tool, who demands its approval, and its result.
const WITHHELD: [(&str, &str, &str); 3] = [
    ("notes__erase", "guard", "done"),
    ("shop__ship", "guard", "shipped"),
    ("shop__refund", "shop", "refunded"),
];

impl Egress {
    fn calls_made(&self) -> usize {
        self.notes.calls().len() + self.effects.lock().len()
    }
}

#[tokio::test]
async fn a_plain_client_repeats_a_pending_call_which_takes_effect_once() {
    let tests = WITHHELD.map(async |(tool, agent, result)| {
        let egress = Egress::start().await;
        let (client, cluster) = (egress.client("ada", "/_mcp").await, &egress.sidecar.cluster);
        for _ in 0..2 {
            assert_pending(&client.call(tool, input("7")).await);
        }
        assert_eq!(egress.calls_made(), 0);
        decide(cluster, agent, ApprovalDecision::approve).await;
        assert_eq!(text(&client.call(tool, input("7")).await), result);

        // The next is a new call, with a request of its own.
        let (again, ()) =
            tokio::join!(client.call(tool, input("7")), decide(cluster, agent, ApprovalDecision::reject));
        assert!(again["isError"] == true && text(&again).contains("reject"), "{again}");
        assert_eq!(egress.calls_made(), 1);
    });
    join_all(tests).await;
}

#[tokio::test]
async fn only_the_same_call_of_the_same_task_finds_a_peers_task() {
    let egress = Egress::start().await;
    let (client, sibling) = (egress.client("ada", "/_mcp").await, egress.client("ada", "/_mcp").await);
    assert_pending(&client.call("shop__refund", input("7")).await);
    decide(&egress.sidecar.cluster, "shop", ApprovalDecision::approve).await;
    let others = [client.call("shop__refund", input("8")), sibling.call("shop__refund", input("7"))];
    join_all(others).await.iter().for_each(assert_pending);
    assert_eq!(text(&client.call("shop__refund", input("7")).await), "refunded");
    assert_eq!(*egress.effects.lock(), ["refund 7"]);
}

#[tokio::test]
async fn a_task_goes_on_by_itself_once_it_is_approved() {
    let tests = WITHHELD.map(async |(tool, agent, result)| {
        let egress = Egress::start().await;
        let client = egress.client("ada", "/_mcp").await.with_tasks();
        let task = client.call(tool, input("7")).await;
        assert!(
            task["resultType"] == "task" && task["statusMessage"] == "the call waits for approval",
            "{task}"
        );
        assert_eq!(client.call(tool, input("7")).await["resultType"], "task");
        let sibling = egress.client("ada", "/_mcp").await.with_tasks();
        for method in ["tasks/get", "tasks/cancel"] {
            assert_eq!(sibling.ask(method, json!({"taskId": task["taskId"]})).await["error"]["code"], -32602);
        }

        decide(&egress.sidecar.cluster, agent, ApprovalDecision::approve).await;
        eventually(async || (egress.calls_made() > 0).then_some(())).await;
        for _ in 0..2 {
            assert_eq!(text(&client.task_when(&task["taskId"], "completed").await["result"]), result);
        }
        assert_eq!(egress.calls_made(), 1);
    });
    join_all(tests).await;
}

#[tokio::test]
async fn a_client_of_2025_asks_for_a_task_and_waits_for_its_result() {
    let tests = WITHHELD.map(async |(tool, agent, result)| {
        let egress = Egress::start().await;
        let client = egress.client("ada", "/_mcp").await.with_session().await;
        let listed = client.ask("tools/list", json!({})).await;
        assert_eq!(listed["tools"][0]["execution"]["taskSupport"], "optional");
        let created =
            client.ask("tools/call", json!({"name": tool, "arguments": input("7"), "task": {}})).await;
        let name = json!({"taskId": created["task"]["taskId"]});
        assert_eq!(client.ask("tasks/get", name.clone()).await["status"], "working", "{created}");

        let approving = decide(&egress.sidecar.cluster, agent, ApprovalDecision::approve);
        let (answer, ()) = tokio::join!(client.ask("tasks/result", name.clone()), approving);
        assert_eq!(
            (text(&answer), &answer["_meta"]["io.modelcontextprotocol/related-task"]),
            (result, &name)
        );
        assert_eq!(client.ask("tasks/get", name.clone()).await["status"], "completed");
        assert_eq!(
            (client.ask("tasks/cancel", name).await["error"]["code"].clone(), egress.calls_made()),
            (json!(-32602), 1)
        );
    });
    join_all(tests).await;
}

#[tokio::test]
async fn a_canceled_task_makes_no_call_and_stops_its_peer() {
    let egress = Egress::start().await;
    let client = egress.client("ada", "/_mcp").await.with_tasks();
    let tasks = [client.call("notes__erase", json!({})), client.call("shop__slow", input(1000))];
    for task in join_all(tasks).await {
        assert_eq!(
            client.ask("tasks/cancel", json!({"taskId": task["taskId"]})).await,
            json!({"resultType": "complete"})
        );
        client.task_when(&task["taskId"], "cancelled").await;
    }
    until_done(&egress.effects, "stopped").await;
    // Had the task gone on, it would have spent the approval that this call finds.
    decide(&egress.sidecar.cluster, "guard", ApprovalDecision::approve).await;
    assert_eq!(text(&client.call("notes__erase", json!({})).await), "done");
    assert_eq!(egress.notes.calls().len(), 1);
}

#[tokio::test]
async fn results_that_nobody_fetches_fill_only_their_own_tasks_share() {
    let egress = Egress::start().await;
    let start = async |client: &Mcp| client.ask("tools/call", json!({"name": "read.page", "task": {}})).await;
    let client = egress.client("ada", "/_mcp/notes").await.with_session().await;
    let mut last = Value::Null;
    for _ in 0..256 {
        last = start(&client).await["task"]["taskId"].take();
    }
    assert!(start(&client).await["error"]["message"].as_str().unwrap().contains("too many tasks"));
    assert!(start(&egress.client("bob", "/_mcp/notes").await.with_session().await).await["task"].is_object());
    assert_eq!(text(&client.ask("tasks/result", json!({"taskId": last})).await), "done");
    assert!(start(&client).await["task"].is_object());
}
