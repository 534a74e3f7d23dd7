//! Counts and page tokens tell nothing of what a caller may not see.

use futures::future::join_all;
use serde_json::{Value, json};
use weave_a2a::{Client, ListTasks, Message, TaskId, TaskPage};
use weave_agent::{Approval, Capability, Context};
use weave_authz::Verdict;

use crate::world::{World, ask, task};

async fn pages(client: &Client, size: i32) -> Vec<TaskPage> {
    let (mut list, mut pages) = (ListTasks::default(), Vec::new());
    list.page_size = Some(size);
    loop {
        let page = client.list_tasks(list.clone()).await.unwrap();
        list.page_token.clone_from(&page.next_page_token);
        pages.push(page);
        if list.page_token.is_empty() {
            return pages;
        }
    }
}

fn names_none_of(token: &str, hidden: &[TaskId]) -> bool {
    hidden.iter().all(|id| !token.contains(id.as_str()))
}

#[tokio::test]
async fn pages_of_tasks_are_as_if_the_hidden_ones_did_not_exist() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let (mut shown, mut hidden) = (Vec::new(), Vec::new());
    for text in ["no", "no", "yes", "no", "no", "no", "yes", "yes", "no", "yes", "no", "no"] {
        let id = task(client.send_message(Message::user(text)).await).id;
        if text == "yes" { &mut shown } else { &mut hidden }.insert(0, id);
    }
    worker.policy.set(|input| match input.arguments() {
        Some(text) if text == "no" => Verdict::denied(),
        _ => Verdict::allow(),
    });

    for (size, lengths) in [(1, &[1, 1, 1, 1][..]), (2, &[2, 2]), (3, &[3, 1]), (50, &[4])] {
        let pages = pages(&client, size).await;
        assert_eq!(pages.iter().map(|page| page.tasks.len()).collect::<Vec<_>>(), lengths);
        assert!(
            pages.iter().all(|page| page.total_size == 4 && names_none_of(&page.next_page_token, &hidden))
        );
        assert!(pages.iter().flat_map(|page| &page.tasks).map(|task| &task.id).eq(&shown));
    }
}

#[tokio::test]
async fn a_long_run_of_hidden_tasks_costs_bounded_work_and_hides_nothing_behind_it() {
    let world = World::new();
    let worker = world.member("worker");
    let _agent = worker.serve().await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    let oldest = task(client.send_message(Message::user("yes")).await).id;
    let mut hidden = Vec::new();
    for _ in 0..55 {
        let sent = join_all((0..20).map(|_| client.send_message(Message::user("no")))).await;
        hidden.extend(sent.into_iter().map(|reply| task(reply).id));
    }
    worker.policy.set(|input| match input.arguments() {
        Some(text) if text == "no" => Verdict::denied(),
        _ => Verdict::allow(),
    });

    let before = worker.policy.asked().len();
    client.list_tasks(ListTasks::default()).await.unwrap();
    assert!(worker.policy.asked().len() - before < hidden.len());
    let pages = pages(&client, 50).await;
    assert!(pages.iter().all(|page| page.total_size <= 1 && names_none_of(&page.next_page_token, &hidden)));
    assert!(pages.iter().flat_map(|page| &page.tasks).map(|task| &task.id).eq([&oldest]));
}

#[tokio::test]
async fn pages_of_approvals_are_as_if_the_hidden_ones_did_not_exist() {
    let world = World::new();
    let worker = world.member("worker");
    let deploy = Capability::new("deploy", |ctx: Context, input: Value| async move {
        let approver = format!("spiffe://example.org/agent/{}", input["to"].as_str().unwrap());
        Ok(json!(ctx.approval(Approval::of(&input).approvers(approver.as_str())).await?))
    });
    let _agent = worker.start(worker.builder().capability(deploy.durable())).await;
    let client = world.member("alice").outbound().client("worker").unwrap();
    for _ in 0..21 {
        let sent = join_all((0..10).map(|_| client.send_message(ask("deploy", json!({"to": "boss"}))))).await;
        sent.into_iter().map(task).for_each(drop);
    }
    let last = task(client.send_message(ask("deploy", json!({"to": "boss", "open": true}))).await).id;
    worker.policy.set(|input| match input.arguments() {
        Some(action) if input.operation() == "ListApprovals" && action["open"] != true => Verdict::denied(),
        _ => Verdict::allow(),
    });

    let list =
        async |name| world.member(name).outbound().approvals("worker").unwrap().list("").await.unwrap();
    let (strangers, bosses) = (list("stranger").await, list("boss").await);
    assert_eq!((strangers.approvals.len(), &*strangers.next_page_token), (0, ""));
    assert!(bosses.approvals.iter().map(|request| &request.task_id).eq([&last]));
    assert_eq!(bosses.next_page_token, "");
}
