use serde_json::json;
use weave::{agent::Side, tasks::SqliteStore};
use weave_dev::kit::KitError;

use super::*;

#[tokio::test]
async fn an_agent_runs_from_its_real_files_and_leaves_none_behind() -> Result<()> {
    let project = project();
    let cluster = Cluster::start([library(&project)]).await?;
    assert_eq!(echoed(&cluster.caller(DESK)?, "library").await?, "hello");

    let refusal = echoed(&cluster.caller("desk")?, "library").await.unwrap_err();
    assert!(
        matches!(&refusal, CallError::Denied { side: Side::Callee, reason, .. } if reason == "only the desk may borrow"),
        "{refusal}"
    );
    assert!(cluster.agent("library")?.local_addr().ip().is_loopback());
    assert_eq!(fs::read_dir(project.path())?.count(), 2);
    Ok(())
}

#[tokio::test]
async fn agents_find_each_other_in_any_order_and_the_chain_is_kept() -> Result<()> {
    let relay = Capability::new("relay", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, String>("last", "who", &text).await?)
    });
    let who = Capability::new("who", |ctx: Context, _: String| async move {
        Ok(format!("{} for {}", ctx.caller(), ctx.chain()[0]))
    });
    let cluster =
        Cluster::start([kit::agent("first")?.capability(relay), kit::agent("last")?.capability(who)]).await?;
    let answer: String = cluster.caller("ada")?.call("first", "relay", "").await?;
    assert_eq!(answer, "spiffe://example.org/agent/first for spiffe://example.org/agent/ada");
    Ok(())
}

#[tokio::test]
async fn a_configured_address_is_never_dialled() -> Result<()> {
    let project = project();
    let mut cluster = Cluster::start([library(&project)]).await?;
    let problem = unreachable(echoed(cluster.agent("library")?.outbound(), "archive").await);
    assert!(problem.contains("not a listed peer"), "{problem}");

    let archive = json!({
        "agent": {"name": "archive", "trust_domain": "books.example"},
        "authorization": {"rules": [{"callers": ["spiffe://books.example/agent/library"]}]},
    });
    cluster.add(Agent::from_value(archive)?.capability(echo())).await?;
    assert_eq!(echoed(cluster.agent("library")?.outbound(), "archive").await?, "hello");
    Ok(())
}

#[tokio::test]
async fn the_config_alone_decides_which_trust_domains_get_in() -> Result<()> {
    let project = project();
    let cluster = Cluster::start([library(&project)]).await?;
    assert_eq!(echoed(&cluster.caller("spiffe://partner.example/agent/x")?, "library").await?, "hello");
    cluster.recorder("library")?.take();

    unreachable(echoed(&cluster.caller("spiffe://stranger.example/agent/x")?, "library").await);
    assert!(cluster.recorder("library")?.decisions().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_stopped_agent_refuses_connections_and_comes_back_with_the_store_it_is_given() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Arc::new(SqliteStore::open(folder.path().join("tasks.db")).await?);
    let mut cluster = Cluster::default();
    let agent = || kit::agent("worker").unwrap().capability(echo());
    cluster.add_with(agent(), |agent| agent.task_log(store.clone())).await?;
    let client = cluster.caller("ada")?.client("worker")?;
    let task = client.send_message(Message::user("kept")).await?.into_task().unwrap();

    cluster.stop("worker").await?;
    assert!(matches!(cluster.agent("worker"), Err(KitError::NotRunning(_))));
    assert!(unreachable(cluster.caller("ada")?.ping("worker").await).contains("refused"));

    cluster.add_with(agent(), |agent| agent.task_log(store.clone())).await?;
    assert_eq!(client.get_task(task.id.clone()).await?.output(), "kept");

    cluster.kill("worker")?;
    cluster.add(agent()).await?;
    assert_eq!(client.get_task(task.id).await.unwrap_err().kind(), a2a::ErrorKind::TaskNotFound);
    Ok(())
}

#[tokio::test]
async fn mistakes_are_named() -> Result<()> {
    let (mut cluster, _) = worker().await;
    assert!(matches!(cluster.add(kit::agent("worker")?).await, Err(KitError::Duplicate(_))));
    assert!(matches!(cluster.recorder("wroker"), Err(KitError::NotRunning(_))));
    assert!(matches!(cluster.rotate("wroker"), Err(KitError::Unknown(_))));
    assert!(matches!(cluster.withdraw("wroker"), Err(KitError::Unknown(_))));
    assert!(matches!(cluster.link("nobody", "worker"), Err(KitError::Unknown(_))));
    assert!(matches!(cluster.link("worker", "nobody"), Err(KitError::NotRunning(_))));
    assert!(matches!(cluster.caller("two words"), Err(KitError::Name(..))));

    cluster
        .add(Agent::from_value(json!({"name": "worker", "trust_domain": "other.example",
        "authorization": {"rules": [{"callers": ["spiffe://other.example/**"]}]}}))?)
        .await?;
    assert!(matches!(cluster.agent("worker"), Err(KitError::Ambiguous(_))));
    cluster.agent("spiffe://other.example/agent/worker").map(drop)?;

    let project = project();
    fs::write(project.path().join("policy.rego"), "package library\nallow if {")?;
    let problem = format!("{:#}", Error::from(cluster.add(library(&project)).await.unwrap_err()));
    assert!(problem.contains("`library` did not start") && problem.contains("policy.rego"), "{problem}");
    Ok(())
}
