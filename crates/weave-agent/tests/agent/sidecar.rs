//! A sidecar's tasks follow those of the agent behind it, whatever either side speaks.

mod answers;
mod card;
mod demands;
mod follow_ups;
mod guard;
mod owners;
pub(crate) mod plain;
mod rig;
mod unnamed;

use std::time::Duration;

use futures::TryStreamExt;
use serde_json::json;
use weave_a2a::{Binding, ErrorKind, Event, Message, Reply, Request, SendMessage, Task, TaskState, Update};
use weave_sidecar::{SidecarBuilder, Skill};

use self::rig::{Rig, assert_done, follow, has_ended, say, send};
use crate::world::until;

const UPSTREAM_BINDINGS: [Binding; 3] = [Binding::JsonRpc, Binding::Rest, Binding::JsonRpcV0_3];
const BINDINGS: &[Binding] = &[
    Binding::JsonRpc,
    Binding::Rest,
    Binding::JsonRpcV0_3,
    #[cfg(feature = "grpc")]
    Binding::Grpc,
];

async fn every_kind_of_upstream(check: impl AsyncFn(Rig)) {
    let kinds = UPSTREAM_BINDINGS.into_iter().flat_map(|binding| [(binding, true), (binding, false)]);
    let checks = kinds.map(async |(binding, streams)| check(Rig::of(binding, streams).await).await);
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn every_binding_sends_streams_answers_and_cancels_through_every_kind_of_upstream() {
    every_kind_of_upstream(async |rig| {
        for &binding in BINDINGS {
            let client = rig.world.member("alice").outbound().client_with("worker", binding).unwrap();
            assert_done(&send(&client, say("echo", "héllo")).await, "héllo");

            let asking = send(&client, say("greet", "hi")).await;
            assert_eq!(
                (asking.status.state, &*asking.status.text()),
                (TaskState::InputRequired, "Who are you?")
            );
            assert_done(&send(&client, Message::user("Ada").with_task(asking.id)).await, "Hello, Ada");

            // The upstream stands still after its first chunk, so that one did not wait for the rest.
            let (mut task, mut events) = rig.counting(&client).await;
            rig.plain.state.gate.add_permits(2);
            follow(&mut events, &mut task, has_ended).await;
            assert_done(&task, "1,2,3,");

            let (task, _) = rig.counting(&client).await;
            assert_eq!(client.cancel_task(task.id).await.unwrap().status.state, TaskState::Canceled);
            until(async || rig.plain.tasks().await.iter().all(has_ended)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn an_upstream_is_spoken_to_only_as_its_card_allows() {
    for (binding, streams) in [(Binding::JsonRpc, true), (Binding::JsonRpcV0_3, false)] {
        let rig = Rig::of(binding, streams).await;
        rig.client("alice").send_streaming_message(say("echo", "hi")).await.map(drop).unwrap();
        let (headers, request) = rig.plain.heard().remove(0);
        assert_eq!(matches!(request, Request::SendStreamingMessage(_)), streams);
        assert_eq!(
            headers.get("a2a-version").is_some_and(|version| version == "1.0"),
            binding == Binding::JsonRpc
        );
    }
}

#[tokio::test]
async fn tasks_go_on_after_a_restart_with_no_message_sent_twice_and_no_chunk_lost() {
    every_kind_of_upstream(async |mut rig| {
        let alice = rig.client("alice");
        let asking = send(&alice, say("greet", "hi")).await;
        let (counting, _) = rig.counting(&alice).await;
        rig.stop().await;
        rig.plain.state.gate.add_permits(1);
        rig.restart().await;

        let (alice, mut task) = (rig.client("alice"), Task::default());
        let mut events = alice.subscribe(counting.id).await.unwrap();
        follow(&mut events, &mut task, |task| task.output() == "1,2,").await;
        rig.plain.state.gate.add_permits(1);
        follow(&mut events, &mut task, has_ended).await;
        assert_done(&task, "1,2,3,");
        assert_done(&send(&alice, Message::user("Ada").with_task(asking.id)).await, "Hello, Ada");
        assert_eq!(
            rig.plain.sends().iter().map(|send| send.message.text()).collect::<Vec<_>>(),
            ["hi", "go", "Ada"]
        );
    })
    .await;
}

#[tokio::test]
async fn it_gains_idempotent_sends_and_resumable_streams() {
    let rig = Rig::new().await;
    let alice = rig.client("alice").with_idempotency_key("once");
    rig.plain.state.gate.add_permits(3);
    let events = alice.send_streaming_message(say("count", "go")).await.unwrap();
    let events: Vec<Event> = events.try_collect().await.unwrap();
    let again = send(&alice, say("count", "go")).await;
    assert_eq!((events[0].update.task_id(), rig.plain.sends().len()), (Some(&again.id), 1));

    let rest = alice.subscribe_after(again.id, events[2].sequence.unwrap()).await.unwrap();
    assert_eq!(rest.try_collect::<Vec<_>>().await.unwrap(), events[3..]);
}

#[tokio::test]
async fn a_direct_reply_and_a_rejection_pass_but_the_text_of_an_error_does_not() {
    every_kind_of_upstream(async |rig| {
        let alice = rig.client("alice");
        let message = || say("reply", "hi").with_context("ours".into());
        let Reply::Message(reply) = alice.send_message(message()).await.unwrap() else { panic!("a task") };
        assert_eq!((reply.text(), reply.context_id), ("at once".into(), Some("ours".into())));
        let events: Vec<Event> =
            alice.send_streaming_message(message()).await.unwrap().try_collect().await.unwrap();
        assert!(matches!(&events[..], [Event { update: Update::Message(_), .. }]), "{events:?}");

        let declined = send(&alice, say("decline", "hi")).await;
        assert_eq!((declined.status.state, &*declined.status.text()), (TaskState::Rejected, "not today"));

        for (skill, kind) in [("refuse", ErrorKind::InvalidParams), ("raise", ErrorKind::Internal)] {
            let error = alice.send_message(say(skill, "hi")).await.unwrap_err();
            assert!(error.kind() == kind && !format!("{error:?}").contains("secret-detail"), "{error:?}");
        }
        let listed = alice.list_tasks(Default::default()).await.unwrap();
        assert!(!json!(listed).to_string().contains("secret-detail"));
    })
    .await;
}

#[tokio::test]
async fn a_task_past_its_skills_time_fails_and_is_canceled_at_the_upstream() {
    let mut rig = Rig::new().await;
    let count = Skill::new("count").timeout(Duration::from_secs(2));
    rig.restart_with(|builder, upstream| builder.upstream(upstream.skill(count))).await;
    let late = send(&rig.client("alice"), say("count", "go")).await;
    assert_eq!(
        (late.status.state, &*late.status.text()),
        (TaskState::Failed, "the task did not end by its deadline")
    );
    until(async || rig.plain.tasks().await[0].status.state == TaskState::Canceled).await;
}

#[tokio::test]
async fn a_waiting_task_that_is_canceled_after_a_restart_is_canceled_at_the_upstream() {
    let mut rig = Rig::new().await;
    let asking = send(&rig.client("alice"), say("greet", "hi")).await;
    rig.restart().await;
    rig.client("alice").cancel_task(asking.id).await.unwrap();
    until(async || rig.plain.tasks().await[0].status.state == TaskState::Canceled).await;
}

#[tokio::test]
async fn an_upstream_that_has_gone_is_an_error_that_says_so_and_an_unhealthy_component() {
    let mut rig = Rig::new().await;
    let (alice, address) = (rig.client("alice"), rig.plain.address);
    assert_done(&send(&alice, say("echo", "hi")).await, "hi");
    let running = rig.running.unwrap();
    assert_eq!(running.health().await.components["upstream"], "healthy");

    let _socket = rig.plain.close().await;
    until(async || running.health().await.components["upstream"].contains("nothing listens")).await;
    assert!(running.health().await.components["upstream"].contains(&address.to_string()));
    let params = json!(SendMessage::from(say("echo", "hi")));
    let (status, answer) = rig.world.member("bob").post("worker", "SendMessage", params, &[]).await;
    let why = "the agent behind the sidecar cannot be reached";
    assert_eq!((status, &answer["error"]["message"]), (502, &json!(why)));
}

#[tokio::test]
async fn a_send_waits_for_an_upstream_that_restarts() {
    let mut rig = Rig::new().await;
    let alice = rig.client("alice");
    alice.card().await.unwrap();
    let socket = rig.plain.close().await;
    let reopen = async {
        until(async || alice.list_tasks(Default::default()).await.unwrap().total_size == 1).await;
        rig.plain.open(socket.listen(16).unwrap());
    };
    assert_done(&tokio::join!(send(&alice, say("echo", "hi")), reopen).0, "hi");
    assert_eq!(rig.plain.sends().len(), 1);
}

#[tokio::test]
async fn a_task_goes_on_when_its_stream_from_the_upstream_breaks() {
    let mut rig = Rig::new().await;
    let (mut task, mut events) = rig.counting(&rig.client("alice")).await;
    let socket = rig.plain.close().await;
    rig.plain.state.gate.add_permits(2);
    rig.plain.open(socket.listen(16).unwrap());
    follow(&mut events, &mut task, has_ended).await;
    assert_done(&task, "1,2,3,");
}

#[tokio::test]
async fn messages_to_a_working_task_arrive_once_and_in_order() {
    every_kind_of_upstream(async |rig| {
        let alice = rig.client("alice");
        let soon = |message| SendMessage::from(message).returning_immediately();
        let mut task = send(&alice, soon(say("gather", "a"))).await;
        let mut events = alice.subscribe(task.id.clone()).await.unwrap();
        for text in ["b", "c"] {
            send(&alice, soon(Message::user(text).with_task(task.id.clone()))).await;
        }
        follow(&mut events, &mut task, has_ended).await;
        assert_done(&task, "abc");
    })
    .await;
}

#[tokio::test]
async fn a_task_whose_skill_is_no_longer_offered_does_not_go_on() {
    let mut rig = Rig::new().await;
    let asking = send(&rig.client("alice"), say("greet", "hi")).await;
    let limits = weave_tasks::Limits::default().refusal_grace(Duration::ZERO);
    rig.restart_with(|builder, upstream| {
        builder.task_limits(limits).upstream(upstream.skill(Skill::new("echo")))
    })
    .await;
    let alice = rig.client("alice");
    // The task may have ended before this arrives.
    alice.send_message(Message::user("Ada").with_task(asking.id.clone())).await.ok();
    assert!(alice.get_task(asking.id).await.unwrap().status.text().contains("no longer offers its skill"));
    until(async || rig.plain.tasks().await[0].status.state == TaskState::Canceled).await;
    assert_eq!(rig.plain.sends().len(), 1);
}

#[tokio::test]
async fn ended_tasks_do_not_fill_the_records_or_strand_an_open_one() {
    let mut rig = Rig::new().await;
    rig.records = weave_tasks::MemoryRecords::new(16 << 10).into();
    rig.restart().await;
    let alice = rig.client("alice");
    let asking = send(&alice, say("greet", "hi")).await;
    for _ in 0..100 {
        assert_done(&send(&alice, say("echo", "hi")).await, "hi");
    }
    assert_done(&send(&alice, Message::user("Ada").with_task(asking.id)).await, "Hello, Ada");
}
