use futures::{StreamExt, TryStreamExt};
use weave_a2a::*;

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_snapshot_and_the_events_after_it_make_the_whole_task_whenever_it_is_taken() {
    for head_start in 0..10 {
        let agent = Agent::new();
        let job = agent.start().await;
        let id = job.id();
        let work = async {
            for number in 0..10 {
                job.chunk(&number.to_string(), false).await;
                tokio::task::yield_now().await;
            }
            job.complete().await
        };
        let watch = async {
            for _ in 0..head_start {
                tokio::task::yield_now().await;
            }
            agent.alice.subscribe(id.clone()).await?.try_collect::<Vec<_>>().await
        };
        let events = tokio::join!(soon(watch), work).0.unwrap();
        assert!(matches!(events[0].update, Update::Task(_)));
        assert!(events.windows(2).all(|pair| pair[0].sequence.unwrap() + 1 == pair[1].sequence.unwrap()));
        let mut task = Task::default();
        events.into_iter().for_each(|event| task.apply(event.update));
        assert_eq!(task.output(), "0123456789");
        assert_eq!(task, agent.get(&id).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_stays_open_through_any_pause_and_closes_on_the_last_event() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut events = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    tokio::time::timeout(std::time::Duration::from_secs(300), events.next()).await.unwrap_err();
    job.end(weave_tasks::Outcome::rejected("no")).await;
    assert_eq!(told(events).await, ["3 REJECTED"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_stops_reading_holds_nobody_up_and_misses_nothing() {
    let agent = Agent::new();
    let job = agent.start().await;
    let mut slow = agent.alice.subscribe_after(job.id(), 2).await.unwrap();
    assert!(is_silent(&mut slow).await);
    let quick = tokio::spawn(told(agent.alice.subscribe_after(job.id(), 2).await.unwrap()));
    for number in 0..1000 {
        soon(job.chunk(&number.to_string(), false)).await;
    }
    job.complete().await;
    let heard = quick.await.unwrap();
    assert_eq!((heard.len(), &*heard[999]), (1001, "1002 999"));
    assert_eq!(told(slow).await, heard);
}

#[tokio::test(start_paused = true)]
async fn a_replay_gives_exactly_the_later_events_even_after_the_end() {
    let agent = Agent::new();
    let job = agent.start().await;
    job.chunk("a", false).await;
    submit(&agent.alice, go().with_task(job.id())).await.unwrap();
    job.chunk("b", true).await;
    let id = job.complete().await;
    let all = ["1 SUBMITTED", "2 WORKING", "3 a", "4 b", "5 COMPLETED"];
    for seen in 0..=all.len() {
        assert_eq!(
            told(agent.alice.subscribe_after(id.clone(), seen as u64).await.unwrap()).await,
            all[seen..]
        );
    }
    assert_eq!(
        agent.alice.subscribe_after(id.clone(), 6).await.err().unwrap().field(),
        Some("Last-Event-ID")
    );
    assert_eq!(kind(agent.alice.subscribe(id).await), ErrorKind::UnsupportedOperation);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_chunk_of_each_artifact_does_not_append() {
    let agent = Agent::new();
    let job = agent.start().await;
    job.chunk("Hello, ", false).await;
    job.run.artifact(Artifact::new("other", "whole"), true).await.unwrap();
    job.chunk("wor", false).await;
    job.chunk("ld!", true).await;
    let id = job.complete().await;
    let flags = agent.alice.subscribe_after(id.clone(), 0).await.unwrap().filter_map(async |event| {
        let Update::ArtifactUpdate(update) = event.unwrap().update else { return None };
        Some((update.append, update.last_chunk))
    });
    assert_eq!(flags.collect::<Vec<_>>().await, [(false, false), (false, true), (true, false), (true, true)]);
    let texts: Vec<_> = agent.get(&id).await.artifacts.iter().map(Artifact::text).collect();
    assert_eq!(texts, ["Hello, world!", "whole"]);
}
