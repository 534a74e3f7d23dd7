//! A message that names no skill leaves the choice to the upstream, so it must pass policy for each.

use futures::FutureExt;
use weave_a2a::{Client, ErrorKind, ListTasks, Message, Request, SendMessage, Task};
use weave_authz::Verdict;

use super::rig::{Rig, assert_done, say, send};
use crate::world::{Member, next, until};

fn close(member: &Member, skill: &'static str) {
    member.policy.set(move |input| match input.action() == skill {
        true => Verdict::denied().with_reason("that one is closed"),
        false => Verdict::allow(),
    });
}

/// A task that names no skill, and that the upstream keeps at work.
async fn open_task(rig: &Rig, client: &Client) -> Task {
    rig.plain.intercept(|request, usual| match request {
        Request::SendStreamingMessage(_) => std::future::pending().boxed(),
        _ => usual,
    });
    send(client, SendMessage::from(Message::user("hi")).returning_immediately()).await
}

#[tokio::test]
async fn it_is_refused_while_policy_at_either_end_closes_any_skill() {
    let rig = Rig::new().await;
    let alice = rig.world.member("alice");
    let client = alice.outbound().client("worker").unwrap();
    for end in [&rig.sidecar, &alice] {
        close(end, "recall");
        let refusals = [
            client.send_message(Message::user("hi")).await.err(),
            client.send_streaming_message(Message::user("hi")).await.err(),
        ];
        for refusal in refusals.map(Option::unwrap) {
            assert_eq!(
                (refusal.kind(), refusal.message()),
                (ErrorKind::PermissionDenied, "that one is closed")
            );
        }
        assert_done(&send(&client, say("echo", "hi")).await, "hi");
        end.policy.allow_all();
    }
    assert_eq!(rig.plain.sends().len(), 2);
    assert_done(&send(&client, Message::user("hi")).await, "hi");
}

#[tokio::test]
async fn closing_a_skill_later_closes_its_task_also_while_the_upstream_is_away() {
    let mut rig = Rig::new().await;
    let alice = rig.client("alice");
    let done = send(&alice, Message::user("hi")).await;
    let open = open_task(&rig, &alice).await;
    let mut events = alice.subscribe(open.id.clone()).await.unwrap();
    next(&mut events).await.unwrap().unwrap();

    close(&rig.sidecar, "recall");
    assert_eq!(next(&mut events).await.unwrap().unwrap_err().kind(), ErrorKind::PermissionDenied);
    let follow_up = SendMessage::from(Message::user("more").with_task(open.id)).returning_immediately();
    assert_eq!(alice.send_message(follow_up).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(alice.list_tasks(ListTasks::default()).await.unwrap().tasks, []);

    rig.running = None;
    let _socket = rig.plain.close().await;
    rig.restart().await;
    assert_eq!(alice.get_task(done.id.clone()).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    rig.sidecar.policy.allow_all();
    until(async || alice.get_task(done.id.clone()).await.is_ok()).await;
}
