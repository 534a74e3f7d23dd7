use std::time::Duration;

use weave_a2a::*;
use weave_tasks::*;

use crate::fixtures::*;

async fn greet(job: Job) {
    let name = job.run.ask(Message::agent("Name?")).await.unwrap().text();
    job.end(Outcome::completed().with_artifact(Artifact::new("out", format!("Hello, {name}")))).await;
}

#[tokio::test(start_paused = true)]
async fn a_blocking_send_returns_at_a_question_and_the_answer_continues_the_task() {
    let agent = Agent::new();
    let talk = async {
        let asked = agent.alice.send_message(go()).await.unwrap().into_task().unwrap();
        assert_eq!((asked.status.state, &*asked.status.text()), (TaskState::InputRequired, "Name?"));
        agent.alice.send_message(Message::user("Ada").with_task(asked.id)).await.unwrap().into_task().unwrap()
    };
    let (task, ()) = tokio::join!(soon(talk), async { greet(agent.job().await).await });
    assert_eq!(task.output(), "Hello, Ada");
    assert!(task.history.iter().all(|message| message.context_id.as_ref() == Some(&task.context_id)));
    for (length, expected) in [(None, &["go", "Name?", "Ada"][..]), (Some(1), &["Ada"]), (Some(0), &[])] {
        let mut get = GetTask::from(task.id.clone());
        get.history_length = length;
        let history = agent.alice.get_task(get).await.unwrap().history;
        assert_eq!(history.iter().map(Message::text).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_ends_a_sends_stream_but_not_a_subscription() {
    let agent = Agent::new();
    let first = agent.alice.send_streaming_message(go()).await.unwrap();
    let job = agent.job().await;
    let (id, watching) = (job.id(), agent.alice.subscribe(job.id()).await.unwrap());
    tokio::spawn(greet(job));
    assert_eq!(told(first).await, ["1 task SUBMITTED", "2 WORKING", "3 INPUT_REQUIRED"]);
    let second = agent.alice.send_streaming_message(Message::user("Ada").with_task(id)).await.unwrap();
    assert_eq!(told(second).await, ["4 task WORKING", "5 Hello, Ada", "6 COMPLETED"]);
    assert_eq!(
        told(watching).await,
        ["2 task WORKING", "3 INPUT_REQUIRED", "4 WORKING", "5 Hello, Ada", "6 COMPLETED"]
    );
}

#[tokio::test(start_paused = true)]
async fn messages_that_come_early_are_taken_in_order_without_waiting() {
    let agent = Agent::new();
    let job = agent.start().await;
    for text in ["one", "two"] {
        submit(&agent.alice, Message::user(text).with_task(job.id())).await.unwrap();
    }
    assert_eq!(job.run.next_message().await.unwrap().text(), "one");
    assert_eq!(job.run.ask(Message::agent("More?")).await.unwrap().text(), "two");
    assert_eq!(agent.get(&job.id()).await.status.state, TaskState::Working);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_needs_the_right_context_and_a_task_that_has_not_ended() {
    let agent = Agent::new();
    let job = agent.start().await;
    let astray = go().with_task(job.id()).with_context("other".into());
    assert_eq!(submit(&agent.alice, astray).await.unwrap_err().field(), Some("message.contextId"));
    let late = go().with_task(job.complete().await);
    assert_eq!(kind(submit(&agent.alice, late).await), ErrorKind::UnsupportedOperation);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_an_answer_has_a_bound() {
    let agent = Agent::with(MemoryStore::default(), Limits::default().input_timeout(Duration::from_secs(60)));
    let job = agent.start().await;
    assert!(matches!(soon(job.run.ask(Message::agent("Name?"))).await, Err(RunError::InputTimeout)));
}
