use weave::authz::{Direction, Rule, Rules, Verdict};
use weave_dev::kit::Recorder;

use super::*;

#[tokio::test]
async fn decisions_are_recorded_with_what_policy_saw() -> Result<()> {
    let project = project();
    let cluster = Cluster::start([library(&project)]).await?;
    let desk = cluster.caller(DESK)?;
    echoed(&desk, "library").await?;
    desk.call::<_, String>("library", "echo", "banned").await.unwrap_err();

    let recorder = cluster.recorder("library")?;
    let [allowed, denied] = &recorder.take()[..] else { panic!("there should be two") };
    assert!(allowed.is_allowed() && !denied.is_allowed());
    assert_eq!((allowed.input().caller_name(), allowed.input().direction()), ("desk", Direction::Inbound));
    assert_eq!(denied.input().arguments().unwrap(), "banned");
    assert_eq!(denied.verdict().reason(), Some("only the desk may borrow"));
    assert!(recorder.decisions().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_refusal_by_peer_pattern_is_audited_though_policy_is_not_asked() -> Result<()> {
    let guarded = echo().peer("spiffe://example.org/agent/admin-*");
    let cluster = Cluster::start([kit::agent("worker")?.capability(guarded)]).await?;
    let Err(CallError::Denied { decision_id, .. }) = echoed(&cluster.caller("ada")?, "worker").await else {
        panic!("it should be denied")
    };
    assert!(cluster.recorder("worker")?.decisions().is_empty());
    let decision = cluster.audit("worker")?.into_iter().find(|record| record["event_type"] == "AUTH_CHECK");
    assert_eq!(decision.unwrap()["decision_id"], decision_id.unwrap());
    Ok(())
}

#[tokio::test]
async fn a_forced_verdict_ends_open_streams_until_it_is_undone() -> Result<()> {
    let (cluster, gate) = worker().await;
    let (ada, recorder) = (cluster.caller("ada")?, cluster.recorder("worker")?);
    let mut events = counting(&ada, "worker", &gate).await;

    recorder.force(Verdict::denied().with_reason("closed today"));
    assert_eq!(next_number(&mut events).await.unwrap_err().message(), "closed today");
    assert!(matches!(echoed(&ada, "worker").await, Err(CallError::Denied { .. })));
    recorder.restore();
    assert_eq!(echoed(&ada, "worker").await?, "hello");
    Ok(())
}

#[tokio::test]
async fn a_change_of_the_policy_file_still_reaches_open_streams() -> Result<()> {
    let (project, gate) = (project(), Arc::new(Semaphore::new(0)));
    let cluster = Cluster::start([library(&project).capability(count(gate.clone()))]).await?;
    let mut events = counting(&cluster.caller(DESK)?, "library", &gate).await;

    fs::write(project.path().join("policy.rego"), POLICY.replace(">= 50", ">= 100"))?;
    assert_eq!(next_number(&mut events).await.unwrap_err().message(), "only the desk may borrow");
    Ok(())
}

#[tokio::test]
async fn an_authorizer_that_the_agent_was_given_is_kept() -> Result<()> {
    let rules = Rules::new(vec![Rule::allow(["spiffe://example.org/agent/ada".parse()?])]);
    let own = Recorder::new(Arc::new(rules));
    let agent = kit::agent("worker")?.capability(echo()).authorizer(Arc::new(own.clone()));
    let cluster = Cluster::start([agent]).await?;
    echoed(&cluster.caller("ada")?, "worker").await?;
    echoed(&cluster.caller("bob")?, "worker").await.unwrap_err();

    for recorder in [own, cluster.recorder("worker")?] {
        assert_eq!(Vec::from_iter(recorder.decisions().iter().map(kit::Recorded::is_allowed)), [true, false]);
    }
    Ok(())
}
