//! Callers stay apart, though the upstream knows no owners.

use serde_json::json;
use weave_a2a::{
    Binding, Call, ErrorKind, Handler, ListTasks, Message, PushConfig, PushConfigName, Request, Task, TaskId,
    TaskState,
};
use weave_agent::{Capability, Context};
use weave_sidecar::SidecarBuilder;
use weave_tasks::MemoryRecords;

use super::{
    BINDINGS,
    rig::{Rig, assert_done, say, send},
};
use crate::{
    push::{Hook, loopback},
    world::{id, task, until},
};

fn referring_to(task: &TaskId) -> Message {
    let mut message = say("echo", "what was that?");
    message.reference_task_ids.push(task.clone());
    message
}

fn operations(task: &TaskId, hook: &Hook) -> [Request; 10] {
    let mut config: PushConfig = hook.config("/hook");
    config.task_id = Some(task.clone());
    let joining = Message::user("mine now").with_task(task.clone());
    [
        Request::GetTask(task.clone().into()),
        Request::CancelTask(task.clone().into()),
        Request::SubscribeToTask(task.clone().into()),
        Request::SendMessage(joining.clone().into()),
        Request::SendStreamingMessage(joining.into()),
        Request::SendMessage(referring_to(task).into()),
        Request::CreatePushConfig(config),
        Request::GetPushConfig(PushConfigName::new(task.clone(), "a")),
        Request::ListPushConfigs(task.clone().into()),
        Request::DeletePushConfig(PushConfigName::new(task.clone(), "a")),
    ]
}

#[tokio::test]
async fn anothers_task_looks_like_none_by_either_of_its_ids_also_after_a_restart() {
    let (mut rig, hook) = (Rig::new().await, Hook::start().await);
    rig.restart_with(|builder, upstream| builder.upstream(upstream).push(loopback())).await;
    let alice = rig.client("alice");
    let ours = [send(&alice, say("echo", "secret")).await, send(&alice, say("greet", "hi")).await];
    let theirs = rig.plain.tasks().await;
    let heard = rig.plain.heard().len();

    for _ in ["before", "after"] {
        for &binding in BINDINGS {
            let bob = rig.world.member("bob").outbound().client_with("worker", binding).unwrap();
            let refusal = async |request| bob.handle(Call::new(()), request).await.unwrap_err();
            for Task { id, .. } in ours.iter().chain(&theirs) {
                for (request, on_none) in
                    operations(id, &hook).into_iter().zip(operations(&TaskId::generate(), &hook))
                {
                    let (error, usual) = (refusal(request).await, refusal(on_none).await);
                    assert_eq!((error.kind(), error.message()), (ErrorKind::TaskNotFound, usual.message()));
                }
            }
        }
        for context in ours.iter().chain(&theirs).map(|task| Some(task.context_id.clone())).chain([None]) {
            let mut list = ListTasks::default();
            list.context_id = context;
            assert_eq!(rig.client("bob").list_tasks(list).await.unwrap().total_size, 0);
        }
        rig.restart_with(|builder, upstream| builder.upstream(upstream).push(loopback())).await;
    }
    assert_eq!(rig.plain.heard().len(), heard);
    let alice = rig.client("alice");
    assert_eq!(alice.get_task(ours[0].id.clone()).await.unwrap(), ours[0]);
    assert_done(&send(&alice, Message::user("Ada").with_task(ours[1].id.clone())).await, "Hello, Ada");
}

#[tokio::test]
async fn naming_anothers_context_by_either_of_its_ids_starts_ones_own_also_after_a_restart() {
    let mut rig = Rig::new().await;
    let ours = send(&rig.client("alice"), say("recall", "secret")).await.context_id;
    let theirs = rig.plain.tasks().await.remove(0).context_id;
    assert_ne!(ours, theirs);

    for (note, bobs, alices) in [("a", "a;", "secret;a;"), ("b", "a;b;", "secret;a;b;")] {
        for context in [&ours, &theirs] {
            let joined = send(&rig.client("bob"), say("recall", note).with_context(context.clone())).await;
            assert_done(&joined, bobs);
            assert_eq!(joined.context_id, *context);
        }
        assert_done(
            &send(&rig.client("alice"), say("recall", note).with_context(ours.clone())).await,
            alices,
        );
        rig.restart().await;
    }
}

#[tokio::test]
async fn one_callers_context_is_split_by_whom_it_acts_for() {
    let rig = Rig::new().await;
    let pass_on = Capability::new("plan", |ctx: Context, note: String| async move {
        let message = say("recall", &note).with_context("fixed".into());
        Ok(task(ctx.client("worker")?.send_message(message).await).output())
    });
    let planner = rig.world.member("planner");
    let _planner = planner.start(planner.builder().capability(pass_on)).await;
    for (origin, note, notes) in [("alice", "a", "a;"), ("bob", "b", "b;"), ("alice", "c", "a;c;")] {
        let seen: String = rig.world.member(origin).outbound().call("planner", "plan", note).await.unwrap();
        assert_eq!(seen, notes);
        let (headers, _) = rig.plain.heard().pop().unwrap();
        assert_eq!(headers["x-weave-caller"], id("planner").as_str());
        assert_eq!(headers["x-weave-chain"], id(origin).as_str());
        assert_eq!(headers.get("x-weave-chain-attested-by"), None);
    }

    // This origin signs nothing, so the upstream is told whose word it has.
    let plain = json!({"message": say("plan", "d")});
    rig.world.member("carol").post("planner", "SendMessage", plain, &[]).await;
    let (headers, _) = rig.plain.heard().pop().unwrap();
    assert_eq!(headers["x-weave-chain"], id("carol").as_str());
    assert_eq!(headers["x-weave-chain-attested-by"], id("planner").as_str());
}

#[tokio::test]
async fn a_reference_to_ones_own_task_arrives_as_the_upstreams_id_which_no_caller_sees() {
    let rig = Rig::new().await;
    let alice = rig.client("alice");
    let first = send(&alice, say("greet", "hi")).await;
    let theirs = rig.plain.tasks().await.remove(0);
    let second = send(&alice, referring_to(&first.id)).await;
    assert_eq!(rig.plain.sends()[1].message.reference_task_ids, std::slice::from_ref(&theirs.id));

    let shown = json!([first, second]).to_string();
    assert!(!shown.contains(theirs.id.as_str()) && !shown.contains(theirs.context_id.as_str()), "{shown}");
}

#[tokio::test]
async fn an_upstream_that_puts_everyone_in_one_context_is_heard_by_its_first_caller_only() {
    let mut rig = Rig::new().await;
    *rig.plain.state.fixed_context.lock() = Some("the only one".into());
    assert_done(&send(&rig.client("alice"), say("recall", "secret")).await, "secret;");
    for _ in ["before", "after"] {
        let bob = rig.client("bob");
        let error = bob.send_message(say("recall", "tell me")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
        for Task { id, .. } in bob.list_tasks(ListTasks::default()).await.unwrap().tasks {
            until(async || bob.get_task(id.clone()).await.unwrap().status.state == TaskState::Failed).await;
            assert!(!json!(bob.get_task(id).await.unwrap()).to_string().contains("secret"));
        }
        rig.restart().await;
    }
}

#[tokio::test]
async fn a_context_that_another_has_met_stays_its_first_callers_when_records_are_evicted() {
    let mut rig = Rig::new().await;
    rig.records = MemoryRecords::new(64 << 10).into();
    rig.restart().await;
    let (alice, bob) = (rig.client("alice"), rig.client("bob"));
    let share_a_context = || *rig.plain.state.fixed_context.lock() = Some("the only one".into());
    share_a_context();
    assert_done(&send(&alice, say("recall", "secret")).await, "secret;");
    bob.send_message(say("recall", "tell me")).await.unwrap_err();

    *rig.plain.state.fixed_context.lock() = None;
    for _ in 0..100 {
        assert_done(&send(&alice, say("echo", "hi")).await, "hi");
    }
    share_a_context();
    let error = bob.send_message(say("recall", "tell me")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
}

#[tokio::test]
async fn an_id_that_the_upstream_gives_again_never_leads_to_anothers_task() {
    let rig = Rig::of(Binding::JsonRpc, false).await;
    *rig.plain.state.only_task.lock() = Some(TaskId::generate());
    let (alice, bob) = (rig.client("alice"), rig.client("bob"));
    let ended = send(&alice, say("echo", "hi")).await;
    let bobs = send(&bob, say("greet", "hi")).await;
    assert_eq!(bobs.status.state, TaskState::InputRequired);

    // Her reference would now name his task, and her new task gets the ID of his open one.
    let error = alice.send_message(referring_to(&ended.id)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
    assert_eq!(rig.plain.sends()[2].message.reference_task_ids, []);

    let lost = send(&bob, Message::user("Bob").with_task(bobs.id)).await;
    assert!(lost.status.state == TaskState::Failed && lost.status.text().contains("lost track"), "{lost:?}");
    assert_eq!(rig.plain.sends().len(), 3);
}
