use std::time::Instant;

use weave_dev::kit::Fault;

use super::*;

#[tokio::test]
async fn each_fault_gives_its_error_on_its_link_alone_until_it_is_healed() -> Result<()> {
    let (cluster, _) = worker().await;
    for (fault, cause) in [
        (Fault::Refuse, "refused"),
        (Fault::Unresolvable, "the resolver is unavailable"),
        (Fault::Impostor, "test-kit/impostor"),
        (Fault::Corrupt, "decrypt"),
    ] {
        let (ada, link) = (cluster.caller("ada")?, cluster.link("ada", "worker")?);
        link.inject(fault);
        let problem = unreachable(echoed(&ada, "worker").await);
        assert!(problem.contains(cause), "{fault:?}: {problem}");
        assert!(cluster.recorder("worker")?.decisions().is_empty());
        assert_eq!(echoed(&cluster.caller("bob")?, "worker").await?, "hello");

        link.heal();
        assert_eq!(echoed(&ada, "worker").await?, "hello", "{fault:?}");
        cluster.recorder("worker")?.take();
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_also_ends_a_pooled_connection() -> Result<()> {
    let (cluster, _) = worker().await;
    let ada = cluster.caller("ada")?;
    echoed(&ada, "worker").await?;
    cluster.link("ada", "worker")?.inject(Fault::Refuse);
    let outcome = ada.call::<_, String>("worker", "echo", "").timeout(Duration::from_secs(2)).await;
    assert!(matches!(outcome, Err(CallError::Unreachable(_) | CallError::TimedOut(_))), "{outcome:?}");
    assert_eq!(cluster.recorder("worker")?.decisions().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_stall_holds_everything_and_loses_nothing() -> Result<()> {
    let (cluster, gate) = worker().await;
    let (ada, link) = (cluster.caller("ada")?, cluster.link("ada", "worker")?);
    let events = counting(&ada, "worker", &gate).await;

    link.inject(Fault::Stall);
    let outcome = ada.call::<_, String>("worker", "echo", "").timeout(Duration::from_millis(300)).await;
    assert!(matches!(outcome, Err(CallError::TimedOut(_))), "{outcome:?}");
    assert_eq!(cluster.recorder("worker")?.decisions().len(), 1);
    link.heal();
    assert_counts_on(events, &gate).await;
    Ok(())
}

#[tokio::test]
async fn a_delay_holds_the_request_and_the_reply() -> Result<()> {
    let (cluster, _) = worker().await;
    let (ada, delay) = (cluster.caller("ada")?, Duration::from_millis(200));
    echoed(&ada, "worker").await?;
    cluster.link("ada", "worker")?.inject(Fault::Delay(delay));
    let started = Instant::now();
    assert_eq!(echoed(&ada, "worker").await?, "hello");
    assert!(started.elapsed() >= 2 * delay);
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_cut_resumes_with_no_gap_or_repeat() -> Result<()> {
    let cuts: [fn(&kit::Link); 3] =
        [kit::Link::cut, |link| link.inject(Fault::CutAfter(0)), |link| link.inject(Fault::CutAfter(40))];
    for cut in cuts {
        let (cluster, gate) = worker().await;
        let events = counting(&cluster.caller("ada")?, "worker", &gate).await;
        let link = cluster.link("ada", "worker")?;
        let connections = link.connections();
        cut(&link);
        assert_counts_on(events, &gate).await;
        assert!(link.connections() > connections);
    }
    Ok(())
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_runs_once() -> Result<()> {
    let (cluster, _) = worker().await;
    let (ada, link) = (cluster.caller("ada")?, cluster.link("ada", "worker")?);
    echoed(&ada, "worker").await?;

    let long = "x".repeat(200_000);
    link.inject(Fault::CutAfter(100_000));
    assert!(ada.call::<_, String>("worker", "echo", &long).timeout(PATIENCE).await? == long);
    assert_eq!(link.connections(), 2);
    assert_eq!(ada.client("worker")?.list_tasks(Default::default()).await?.tasks.len(), 2);
    Ok(())
}
