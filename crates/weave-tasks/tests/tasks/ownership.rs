use weave_a2a::*;

use crate::fixtures::*;

async fn refusals_for_bob(agent: &Agent, id: TaskId) -> Vec<String> {
    let bob = &agent.bob;
    let errors = [
        bob.get_task(id.clone()).await.err(),
        bob.cancel_task(id.clone()).await.err(),
        bob.subscribe(id.clone()).await.err(),
        bob.subscribe_after(id.clone(), 0).await.err(),
        bob.subscribe_after(id.clone(), 99).await.err(),
        submit(bob, go().with_task(id.clone())).await.err(),
        submit(bob, go().with_task(id.clone()).with_context("wrong".into())).await.err(),
        bob.send_streaming_message(go().with_task(id.clone())).await.err(),
        agent.engine.origin("bob", &id).await.err(),
    ];
    errors.iter().map(|error| format!("{error:?}")).collect()
}

#[tokio::test(start_paused = true)]
async fn anothers_task_looks_like_none_whether_it_runs_or_has_ended() {
    let agent = Agent::new();
    let missing = refusals_for_bob(&agent, TaskId::generate()).await;
    assert!(missing.iter().all(|error| error.contains("TaskNotFound")), "{missing:?}");
    let job = agent.start().await;
    let before = agent.get(&job.id()).await;
    assert_eq!(refusals_for_bob(&agent, job.id()).await, missing);
    assert_eq!(agent.get(&job.id()).await, before);
    assert_eq!(agent.engine.origin("alice", &job.id()).await.unwrap().message, before.history[0]);
    assert_eq!(refusals_for_bob(&agent, job.complete().await).await, missing);
}

#[tokio::test(start_paused = true)]
async fn sharing_a_context_id_shares_nothing() {
    let agent = Agent::new();
    submit(&agent.alice, go().with_context("c".into())).await.unwrap();
    let his = submit(&agent.bob, go().with_context("c".into())).await.unwrap();
    for context in [None, Some("c".into())] {
        let mut list = ListTasks::default();
        list.context_id = context;
        let page = agent.bob.list_tasks(list).await.unwrap();
        assert_eq!((page.total_size, page.tasks), (1, vec![his.clone()]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_itself_reads_nothing_for_another_owner() {
    use weave_tasks::TaskLog;
    let agent = Agent::new();
    let job = agent.start().await;
    assert_eq!(agent.log.read("alice", &job.id(), 0, 1).await.unwrap().unwrap().len(), 1);
    assert_eq!(agent.log.read("bob", &job.id(), 0, 1).await.unwrap(), None);
}
