use std::time::Duration;

use weave_a2a::*;
use weave_tasks::*;

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_send_blocks_until_the_task_ends_and_returns_its_output() {
    let agent = Agent::new();
    let work =
        async { agent.job().await.end(Outcome::completed().with_artifact(Artifact::new("a", "done"))).await };
    let (reply, id) = tokio::join!(soon(agent.alice.send_message(go())), work);
    let task = reply.unwrap().into_task().unwrap();
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, "done".into()));
    assert_eq!(
        (&task.history[0].task_id, &task.history[0].context_id),
        (&Some(id), &Some(task.context_id.clone()))
    );
    assert_eq!(agent.get(&task.id).await, task);
}

#[tokio::test(start_paused = true)]
async fn work_goes_on_and_is_saved_after_every_listener_has_left() {
    let agent = Agent::new();
    let events = agent.alice.send_streaming_message(go()).await.unwrap();
    let job = agent.job().await;
    drop(events);
    settle().await;
    let later = agent.alice.subscribe(job.id()).await.unwrap();
    job.chunk("a", true).await;
    let id = job.complete().await;
    assert_eq!(agent.get(&id).await.status.state, TaskState::Completed);
    assert_eq!(told(later).await, ["2 task WORKING", "3 a", "4 COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_dropped_while_its_task_is_being_saved_still_runs() {
    let agent = Agent::new();
    let held = agent.log.gate.write().await;
    tokio::time::timeout(Duration::from_secs(1), agent.alice.send_message(go())).await.unwrap_err();
    drop(held);
    let id = agent.job().await.complete().await;
    assert_eq!(agent.get(&id).await.status.state, TaskState::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_drops_the_work_and_nothing_follows_it() {
    let agent = Agent::new();
    let mut job = agent.start().await;
    let canceled = agent.alice.cancel_task(job.id()).await.unwrap();
    assert_eq!(canceled.status.state, TaskState::Canceled);
    soon(job.outcome.closed()).await;
    assert!(matches!(job.run.report(Message::agent("late")).await, Err(RunError::Ended)));
    assert_eq!(kind(agent.alice.cancel_task(job.id()).await), ErrorKind::TaskNotCancelable);
    assert_eq!(agent.get(&job.id()).await, canceled);
}

#[tokio::test(start_paused = true)]
async fn of_a_cancel_and_a_completion_the_first_saved_stands() {
    for cancel_first in [true, false] {
        let agent = Agent::new();
        let job = agent.start().await;
        let (id, alice) = (job.id(), agent.alice.clone());
        let held = agent.log.gate.write().await;
        let cancel = tokio::spawn({
            let id = id.clone();
            async move {
                if !cancel_first {
                    settle().await;
                }
                alice.cancel_task(id).await
            }
        });
        if cancel_first {
            settle().await;
        }
        job.complete().await;
        // Both writes now wait at the gate.
        settle().await;
        settle().await;
        drop(held);
        let refusal = cancel.await.unwrap().err().map(|error| error.kind());
        settle().await;
        let (state, expected) = match cancel_first {
            true => (TaskState::Canceled, None),
            false => (TaskState::Completed, Some(ErrorKind::TaskNotCancelable)),
        };
        assert_eq!((agent.get(&id).await.status.state, refusal), (state, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_its_task_and_nothing_else() {
    let agent = Agent::new();
    let (doomed, other) = (agent.start().await, agent.start().await);
    let id = doomed.id();
    drop(doomed);
    let other = other.complete().await;
    let status = agent.get(&id).await.status;
    assert_eq!((status.state, &*status.text()), (TaskState::Failed, "internal error"));
    assert_eq!(agent.get(&other).await.status.state, TaskState::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_direct_reply_makes_no_task_and_its_panic_is_an_error() {
    let agent = Agent::new();
    let Reply::Message(reply) = agent.alice.send_message(Message::user("ping")).await.unwrap() else {
        panic!()
    };
    assert_eq!((&*reply.text(), reply.context_id.is_some(), reply.task_id), ("pong", true, None));
    let error = agent.alice.send_message(Message::user("panic at once")).await.unwrap_err();
    assert_eq!(error.message(), "internal error");
    assert!(agent.has_no_new_job().await);
}

#[tokio::test(start_paused = true)]
async fn a_drain_refuses_new_tasks_lets_running_ones_end_and_fails_the_rest() {
    let agent = Agent::new();
    let (quick, stuck) = (agent.start().await, agent.start().await);
    let meanwhile = async {
        settle().await;
        assert_eq!(kind(submit(&agent.alice, go()).await), ErrorKind::Unavailable);
        assert!(matches!(stuck.run.next_message().await, Err(RunError::Stopping)));
        quick.complete().await
    };
    let ((), quick) = tokio::join!(soon(agent.engine.drain(Duration::from_secs(5))), meanwhile);
    assert_eq!(agent.get(&quick).await.status.state, TaskState::Completed);
    let status = agent.get(&stuck.id()).await.status;
    assert_eq!(
        (status.state, &*status.text()),
        (TaskState::Failed, "the agent stopped before the task was done")
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_engine_drains_without_using_its_grace() {
    let agent = Agent::new();
    agent.start().await.complete().await;
    soon(agent.engine.drain(Duration::from_secs(86_400))).await;
    assert_eq!(kind(submit(&agent.alice, go()).await), ErrorKind::Unavailable);
}
