//! Two replicas of the hub on one PostgreSQL. With a `hub_server` section, the reference agent is the hub.

use futures::future::join_all;
use serde_json::{Value, json};
use weave::{
    CallError,
    agent::{base_card, sign_card},
    hub::{CallState, HubClient, Liveness, Query, Registration, RunQuery, RunSummary, StandingChange},
};

use crate::{
    fleet::{Fleet, eventually, id, in_time},
    pgbouncer::PgBouncer,
    postgres::Postgres,
    process::Process,
};

/// One replica, with clients that know no other.
struct Replica {
    process: Process,
    operator: HubClient,
    worker: HubClient,
    registration: Registration,
}

impl Replica {
    async fn start(fleet: &mut Fleet, database: &Postgres, label: &str) -> Self {
        Self::start_at(fleet, &database.url(), label).await
    }

    async fn start_at(fleet: &mut Fleet, url: &str, label: &str) -> Self {
        let settings = json!({
            "agent": {"data_dir": label},
            "tasks": {"store": url},
            "hub_server": {"operators": ["spiffe://example.org/user/ada"], "heartbeat_seconds": 1},
        });
        let process = fleet.serve_with("hub", settings).await.unwrap();
        let (operator, worker) = (fleet.user("ada").await, fleet.caller("worker").await);
        let mut card = base_card(worker.id(), "https://127.0.0.1:9");
        card.name = "worker".into();
        let card = sign_card(card, worker.identity()).unwrap();
        let [operator, worker] = [operator, worker].map(|outbound| HubClient::new(&outbound, "hub").unwrap());
        Self {
            process,
            operator,
            worker,
            registration: Registration::new(&card, label, "127.0.0.1:9".parse().unwrap()),
        }
    }

    /// The health of each of the worker's instances, in the order of their names.
    async fn instances(&self) -> Option<Vec<Liveness>> {
        let page = self.operator.discover(&Query::default().include_suspended(true)).await.ok()?;
        let mut instances: Vec<_> = page.agents.into_iter().flat_map(|agent| agent.instances).collect();
        instances.sort_by(|one, other| one.id.cmp(&other.id));
        Some(instances.iter().map(|instance| instance.health).collect())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn two_hubs_share_agents_and_standing_through_a_kill_and_a_database_crash() {
    let (mut fleet, mut database) = (Fleet::default(), Postgres::new().await);
    let mut a = Replica::start(&mut fleet, &database, "a").await;
    let b = Replica::start(&mut fleet, &database, "b").await;
    let change = || StandingChange::of(id("worker"));

    tokio::try_join!(a.worker.register(&a.registration), b.worker.register(&b.registration)).unwrap();
    // The instance `b` falls silent, and `a` beats only at the replica that it did not register with.
    eventually(async || {
        b.worker.heartbeat("a", Liveness::Healthy).await.unwrap().unwrap();
        let expected = [Liveness::Healthy, Liveness::Down];
        (a.instances().await? == expected && b.instances().await? == expected).then_some(())
    })
    .await;

    let grant = async |number: usize| {
        [&a, &b][number % 2].operator.set_standing(&change().grant(format!("right-{number}"))).await.unwrap();
    };
    join_all((0..16).map(grant)).await;
    let known = a.worker.watch_standing("").await.unwrap();
    assert_eq!(known.standings[0].capabilities.len(), 16);

    let suspension = change().suspend("leaks");
    let (update, set) =
        tokio::join!(in_time(b.worker.watch_standing(&known.cursor)), a.operator.set_standing(&suspension));
    let update = update.unwrap();
    assert_eq!((update.is_snapshot, &update.standings), (false, &vec![set.unwrap()]));

    a.process.kill().await;
    assert!(matches!(b.worker.discover(&Query::default()).await, Err(CallError::Denied { .. })));

    database.crash();
    b.operator.set_standing(&change().resume()).await.unwrap_err();
    database.start().await;
    a.process.restart().await;
    for replica in [&a, &b] {
        let snapshot = eventually(async || replica.worker.watch_standing("").await.ok()).await;
        assert_eq!(snapshot.standings, update.standings);
    }
    a.worker.leave("a").await.unwrap();
    eventually(async || (b.instances().await? == [Liveness::Down]).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn an_agent_of_one_hub_is_found_reported_on_and_suspended_at_the_other() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let a = Replica::start(&mut fleet, &database, "a").await;
    let b = Replica::start(&mut fleet, &database, "b").await;
    let _member = fleet.serve_with("member", json!({"hub": {"address": a.process.address}})).await.unwrap();
    let search = Query::default().agent("member");
    eventually(async || b.operator.discover(&search).await.ok()?.agents.pop()).await;

    let planner = fleet.caller("planner").await;
    let call = async || planner.call::<_, Value>("member", "echo", "hi").await;
    call().await.unwrap();
    let runs = RunQuery::default().agent(id("member"));
    let is_done = |run: &RunSummary| run.state == CallState::Completed;
    let run = eventually(async || b.operator.runs(&runs).await.ok()?.runs.pop().filter(is_done)).await;
    assert_eq!((&run.root.caller, &*run.root.capability), (&id("planner"), "echo"));

    b.operator.set_standing(&StandingChange::of(id("planner")).suspend("leaks")).await.unwrap();
    let refusal = eventually(async || call().await.err()).await;
    assert!(refusal.to_string().contains("the caller is suspended"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn a_new_replica_of_an_agent_refuses_a_suspended_caller_while_the_hub_is_down() {
    let (mut fleet, database) = (Fleet::default(), Postgres::new().await);
    let mut hub = Replica::start(&mut fleet, &database, "hub").await;
    let membership = json!({"address": hub.process.address});
    let replica = |directory: &str| json!({"agent": {"data_dir": directory}, "tasks": {"store": database.url()}, "hub": membership});
    let _first = fleet.serve_with("member", replica("first")).await.unwrap();
    let planner = fleet.caller("planner").await;
    hub.operator.set_standing(&StandingChange::of(id("planner")).suspend("leaks")).await.unwrap();
    eventually(async || planner.call::<_, Value>("member", "echo", "hi").await.err()).await;

    hub.process.kill().await;
    let _second = fleet.serve_with("member", replica("second")).await.unwrap();
    let (planner, honest) = (fleet.caller("planner").await, fleet.caller("honest").await);
    eventually(async || honest.call::<_, Value>("member", "echo", "hi").await.ok()).await;
    let refusal = planner.call::<_, Value>("member", "echo", "hi").await.unwrap_err();
    assert!(refusal.to_string().contains("the caller is suspended"), "{refusal}");
}

/// Grants rights at two hubs at once, through `fault`. Each must end with all that it or the other acknowledged.
async fn hubs_keep_every_grant(url: &str, fault: impl Future<Output = ()>) {
    let mut fleet = Fleet::default();
    let hubs = [Replica::start_at(&mut fleet, url, "a").await, Replica::start_at(&mut fleet, url, "b").await];
    let grant = async |number: usize| {
        let change =
            StandingChange::of(id(&format!("agent-{}", number % 3))).grant(format!("right-{number}"));
        eventually(async || hubs[number % 2].operator.set_standing(&change).await.ok()).await;
    };
    join_all((0..12).map(grant)).await;
    tokio::join!(join_all((12..36).map(grant)), fault);
    join_all((36..48).map(grant)).await;
    for hub in &hubs {
        let rights = async || {
            let known = hub.operator.watch_standing("").await.ok()?;
            Some(known.standings.iter().map(|standing| standing.capabilities.len()).sum::<usize>())
        };
        eventually(async || rights().await.filter(|rights| *rights == 48)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run by cargo xtask interop"]
async fn two_hubs_lose_nothing_in_a_failover_to_a_synchronous_standby() {
    let mut primary = Postgres::new().await;
    let standby = primary.synchronous_standby().await;
    hubs_keep_every_grant(&primary.url_with_standby(&standby), async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        primary.crash();
        standby.sql("SELECT pg_promote()").await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer; run by cargo xtask interop"]
async fn two_hubs_work_through_pgbouncer_in_transaction_mode() {
    let database = Postgres::new().await;
    let pooler = PgBouncer::in_transaction_mode(&database).await;
    hubs_keep_every_grant(&pooler.url_with_direct_port(), async {}).await;
}
