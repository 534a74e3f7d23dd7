//! Registering, heartbeats and leaving.

use std::time::Duration;

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, ErrorKind, Timestamp};
use weave_agent::{CallError, sign_card};
use weave_hub::{HubClient, ListedAgent, Liveness, Query, Registration};

use crate::fleet::{Fleet, id, settings, until};

const QUICK: Duration = Duration::from_millis(100);

pub(crate) async fn listed(hub: &HubClient, name: &str) -> Option<ListedAgent> {
    hub.discover(&Query::default().agent(name)).await.unwrap().agents.pop()
}

#[track_caller]
pub(crate) fn field_of<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> String {
    let Err(CallError::Protocol(error)) = &outcome else { panic!("{outcome:?}") };
    error.field().unwrap_or_else(|| panic!("{error}")).to_owned()
}

fn instances(agent: &ListedAgent) -> Vec<(&str, Liveness)> {
    agent.instances.iter().map(|instance| (instance.id.as_str(), instance.health)).collect()
}

#[tokio::test]
async fn replicas_share_one_listing_and_the_last_to_leave_takes_it_away() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, hub) = (fleet.party("worker"), fleet.party("worker").hub());
    for instance in ["a", "a", "b"] {
        let lease = worker.register(&[("search", &["find"])], instance).await;
        assert_eq!(lease.heartbeat_interval(), Duration::from_secs(10));
    }
    hub.heartbeat("a", Liveness::Down).await.unwrap().unwrap();
    hub.heartbeat("b", Liveness::Degraded).await.unwrap().unwrap();
    let agent = listed(&hub, "worker").await.unwrap();
    assert_eq!(instances(&agent), [("a", Liveness::Down), ("b", Liveness::Degraded)]);
    assert_eq!((agent.id, agent.health), (id("worker"), Liveness::Degraded));

    hub.leave("b").await.unwrap();
    assert_eq!(hub.heartbeat("b", Liveness::Healthy).await.unwrap(), None);
    assert_eq!(listed(&hub, "worker").await.unwrap().health, Liveness::Down);
    hub.leave("a").await.unwrap();
    assert_eq!(hub.discover(&Query::default().tag("find")).await.unwrap().agents, []);
}

#[tokio::test]
async fn an_agent_cannot_register_as_another_nor_touch_its_instances() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, other) = (fleet.party("worker"), fleet.party("other"));
    worker.register(&[("search", &["find"])], "a").await;
    let (hub, card) = (other.hub(), worker.card(&[("pay", &["money"])]));
    let before = listed(&hub, "worker").await;

    // The worker's own signed card; one that names the worker; one that the worker signed and that names us.
    for foreign in [
        worker.registration(card.clone(), "a"),
        other.registration(card.clone(), "a"),
        worker.registration(other.card(&[]), "a"),
    ] {
        let refusal = hub.register(&foreign).await.unwrap_err();
        let CallError::Denied { decision_id: Some(decision), .. } = refusal else { panic!("{refusal}") };
        assert!(fleet.hub_audit.records().iter().any(|record| record["decision_id"] == decision));
    }
    let mut altered = sign_card(other.card(&[]), &other.identity).unwrap();
    altered.name = "worker".into();
    for unsound in [card, altered] {
        let registration = Registration::new(&unsound, "a", "127.0.0.1:9".parse().unwrap());
        assert_eq!(field_of(hub.register(&registration).await), "card");
    }
    let mut named = json!(other.registration(other.card(&[]), "a"));
    named["id"] = json!(id("worker"));
    let request = CustomRequest::new("RegisterAgent", &named).unwrap();
    let answer = other.outbound().client("hub").unwrap().custom::<Value>(request).await;
    assert_eq!(answer.unwrap_err().kind(), ErrorKind::InvalidParams);

    assert_eq!(hub.heartbeat("a", Liveness::Down).await.unwrap(), None);
    hub.leave("a").await.unwrap();
    assert_eq!(hub.discover(&Query::default()).await.unwrap().agents, [before.unwrap()]);
}

#[tokio::test]
async fn a_silent_instance_is_down_and_then_gone_while_one_that_beats_stays() {
    let fleet = Fleet::new();
    let _hub =
        fleet.start_hub(settings().heartbeat_interval(QUICK).expire_after(Duration::from_secs(3))).await;
    let (steady, hub) = (fleet.party("steady"), fleet.party("steady").hub());
    steady.register(&[("search", &["find"])], "a").await;
    fleet.party("silent").register(&[], "a").await;
    let beat = async || hub.heartbeat("a", Liveness::Healthy).await.unwrap().unwrap();

    let down = Query::default().health(Liveness::Down);
    until(async || {
        beat().await;
        hub.discover(&down).await.unwrap().agents.iter().any(|agent| agent.id == id("silent"))
    })
    .await;
    // Its card was first stored for two lifetimes, so by then a heartbeat must have renewed it.
    let renewed_by = Timestamp::now().after(Duration::from_secs(7));
    until(async || {
        beat().await;
        Timestamp::now() > renewed_by && listed(&hub, "silent").await.is_none()
    })
    .await;
    assert_eq!(fleet.records.scan("hub/", "", 10).await.unwrap().len(), 2, "the steady agent and its card");
}

#[tokio::test]
async fn after_a_rollback_the_older_card_is_listed_again() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, hub) = (fleet.party("worker"), fleet.party("worker").hub());
    let offered = async || listed(&hub, "worker").await.unwrap().capabilities.remove(0).name;
    worker.register(&[("old", &["tag"])], "a").await;
    worker.register(&[("new", &["tag"])], "b").await;
    assert!(hub.heartbeat("a", Liveness::Healthy).await.unwrap().is_some());
    assert_eq!(offered().await, "new");
    assert_eq!(hub.discover(&Query::default().capability("old")).await.unwrap().agents, []);

    hub.leave("b").await.unwrap();
    assert_eq!(hub.heartbeat("a", Liveness::Healthy).await.unwrap(), None);
    worker.register(&[("old", &["tag"])], "a").await;
    assert_eq!(offered().await, "old");
}

#[tokio::test]
async fn a_hub_that_was_away_does_not_blame_its_agents_for_the_silence() {
    let (fleet, settings) = (Fleet::new(), settings().heartbeat_interval(Duration::from_secs(1)));
    let first = fleet.start_hub(settings.clone()).await;
    fleet.party("worker").register(&[("search", &["find"])], "a").await;
    drop(first);
    let lapsed_by = Timestamp::now().after(Duration::from_secs(3));
    until(async || Timestamp::now() > lapsed_by).await;

    let hub = fleet.party("asker").hub();
    let _second = fleet.start_hub(settings).await;
    assert_eq!(listed(&hub, "worker").await.unwrap().health, Liveness::Healthy);
    until(async || listed(&hub, "worker").await.unwrap().health == Liveness::Down).await;
}

#[tokio::test]
async fn another_replica_learns_of_an_agent_long_before_its_next_sweep() {
    let (here, settings) = (Fleet::new(), settings().heartbeat_interval(Duration::from_secs(3600)));
    let there = here.elsewhere();
    let _hubs = (here.start_hub(settings.clone()).await, there.start_hub(settings).await);
    let (near, far) = (here.party("worker").hub(), there.party("worker").hub());
    here.party("worker").register(&[("search", &["find"])], "a").await;
    until(async || listed(&far, "worker").await.is_some()).await;
    far.heartbeat("a", Liveness::Degraded).await.unwrap().unwrap();
    until(async || listed(&near, "worker").await.unwrap().health == Liveness::Degraded).await;
    near.leave("a").await.unwrap();
    until(async || listed(&far, "worker").await.is_none()).await;
}

#[tokio::test]
async fn past_a_limit_the_newcomer_is_refused_and_nobody_is_pushed_out() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings().max_agents(2).max_instances(2).max_card_bytes(16 << 10)).await;
    let [one, two, three] = ["one", "two", "three"].map(|name| fleet.party(name));
    for (party, instance) in [(&one, "a"), (&one, "b"), (&two, "a"), (&one, "b"), (&two, "b")] {
        party.register(&[], instance).await;
    }
    for (party, limit) in [(&one, "2 instances"), (&three, "2 agents")] {
        let refusal = party.hub().register(&party.registration(party.card(&[]), "c")).await.unwrap_err();
        assert!(
            matches!(refusal, CallError::RateLimited(_)) && refusal.to_string().contains(limit),
            "{refusal}"
        );
    }

    let (mut large, long) = (one.card(&[]), "x".repeat(257));
    large.description = "x".repeat(16 << 10);
    for (card, instance, field) in [
        (large, "a", "card"),
        (one.card(&[("search", &[&long])]), "a", "card.skills"),
        (one.card(&[("twin", &["a"]), ("twin", &["b"])]), "a", "card.skills"),
        (one.card(&[]), "a\nb", "instance"),
    ] {
        assert_eq!(field_of(one.hub().register(&one.registration(card, instance)).await), field);
    }
    let agents = one.hub().discover(&Query::default()).await.unwrap().agents;
    assert_eq!(agents.iter().map(|agent| agent.instances.len()).collect::<Vec<_>>(), [2, 2]);
}

#[tokio::test]
async fn a_crash_loop_takes_the_places_of_its_silent_instances() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings().heartbeat_interval(QUICK).max_instances(1)).await;
    let (worker, hub) = (fleet.party("worker"), fleet.party("worker").hub());
    worker.register(&[], "a").await;
    until(async || listed(&hub, "worker").await.unwrap().health == Liveness::Down).await;
    worker.register(&[], "b").await;
    assert_eq!(listed(&hub, "worker").await.unwrap().instances.remove(0).id, "b");
}

#[tokio::test]
async fn heartbeats_are_summed_up_at_both_ends_and_a_denied_one_is_recorded() {
    let fleet = Fleet::new();
    let hub = fleet.start_hub(settings()).await;
    let worker = fleet.party("worker");
    worker.register(&[], "one").await;
    let client = worker.hub();
    for _ in 0..50 {
        client.heartbeat("one", weave_hub::Liveness::Healthy).await.unwrap().unwrap();
    }
    fleet.hub_policy.deny_all();
    client.heartbeat("one", weave_hub::Liveness::Healthy).await.unwrap_err();
    hub.stop().await;

    let decisions = |audit: &crate::fleet::Audit| -> Vec<_> {
        let heartbeats = audit.records().into_iter().filter(|record| record["operation"] == "Heartbeat");
        heartbeats.map(|mut record| record["decision"].take()).collect()
    };
    assert_eq!(decisions(&fleet.hub_audit), ["allow", "deny"]);
    assert_eq!(decisions(&worker.audit), ["allow"]);
}
