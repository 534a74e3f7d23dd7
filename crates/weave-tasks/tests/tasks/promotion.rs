//! A task is written once if it ends within its request, and gets a lease only if it goes on.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use tokio::{task::JoinHandle, time::sleep};
use weave_a2a::*;

use crate::fixtures::*;

fn ask(client: &Client) -> JoinHandle<Result<Task, Error>> {
    let client = client.clone();
    tokio::spawn(async move { Ok(client.send_message(go()).await?.into_task().unwrap()) })
}

/// Whether each write so far had a lease.
fn leases(agent: &Agent) -> Vec<bool> {
    agent.log.writes.lock().iter().map(|write| write.head.runner().is_some()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ends_at_once_is_one_write_and_its_reply_waits_for_that() {
    let agent = Agent::new();
    let (held, asking) = (agent.log.gate.write().await, ask(&agent.alice));
    let id = agent.job().await.complete().await;
    sleep(Duration::from_secs(1)).await;
    assert!(!asking.is_finished());
    drop(held);

    let told = asking.await.unwrap().unwrap();
    assert_eq!((told.status.state, leases(&agent)), (TaskState::Completed, vec![false]));
    assert_eq!(agent.get(&id).await, told);
    let write = agent.log.writes.lock()[0].clone();
    let stored = String::from_utf8(write.entries.concat()).unwrap();
    assert!(stored.contains("COMPLETED") && !stored.contains("SUBMITTED") && !stored.contains("WORKING"));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_waits_or_reports_is_saved_with_a_lease() {
    for reports in [false, true] {
        let agent = Agent::new();
        let (asking, job) = (ask(&agent.alice), agent.job().await);
        assert!(leases(&agent).is_empty());
        match reports {
            true => job.chunk("news", true).await,
            false => sleep(Duration::from_millis(10)).await,
        }
        assert_eq!(leases(&agent).first(), Some(&true));
        assert_eq!(agent.get(&job.id()).await.status.state, TaskState::Working);

        let id = job.complete().await;
        assert_eq!(asking.await.unwrap().unwrap(), agent.get(&id).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_at_any_moment_cancels_no_work() {
    for millis in 0..5 {
        let agent = Agent::new();
        let (asking, job) = (ask(&agent.alice), agent.job().await);
        sleep(Duration::from_millis(millis)).await;
        asking.abort();
        assert!(asking.await.unwrap_err().is_cancelled());
        assert!(!job.outcome.is_closed());

        let id = job.complete().await;
        assert_eq!(agent.get(&id).await.status.state, TaskState::Completed, "after {millis} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn sends_that_share_a_key_run_once_and_only_after_the_key_is_saved() {
    let agent = Agent::new();
    let (held, client) = (agent.log.gate.write().await, agent.alice.with_idempotency_key("k"));
    let asking = [ask(&client), ask(&client)];
    assert!(agent.has_no_new_job().await);
    drop(held);

    let id = agent.job().await.complete().await;
    for asking in asking.into_iter().chain([ask(&client)]) {
        assert_eq!(asking.await.unwrap().unwrap().id, id);
    }
    assert!(agent.has_no_new_job().await);
}

#[tokio::test(start_paused = true)]
async fn work_that_met_an_outage_is_saved_after_it_and_no_more_starts_meanwhile() {
    let agent = Agent::new();
    let (asking, job) = (ask(&agent.alice), agent.job().await);
    agent.log.failing.store(true, SeqCst);
    let id = job.complete().await;
    assert_eq!(kind(asking.await.unwrap()), ErrorKind::ConnectionLost);
    assert_eq!(kind(ask(&agent.alice).await.unwrap()), ErrorKind::Unavailable);
    assert!(agent.has_no_new_job().await);

    agent.log.failing.store(false, SeqCst);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(agent.get(&id).await.status.state, TaskState::Completed);
}
