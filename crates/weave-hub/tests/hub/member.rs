//! Agents that belong to a hub: listed, found by tag, balanced, and told of standing.

use std::{
    collections::HashSet,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use weave_a2a::{ErrorKind, Message, TaskState};
use weave_agent::{
    AgentBuilder, CallError, Capability, Context, FoundAgent, HealthStatus, NoInput, OutboundSettings,
    Roster, RunningAgent, Search, Side, StartError,
};
use weave_authz::{AuditLog, Direction, Enforcer, Mode, Verdict};
use weave_hub::{HubSettings, ListedAgent, Liveness, Member, MemberSettings, Query, StandingChange};
use weave_tasks::{MemoryRecords, MemoryStore};
use weave_transport::{ClientSettings, Directory, Transport};

use crate::fleet::{Fleet, PATIENCE, Party, id, settings, until};

/// A party that knows only where the hub is. Its directory outlasts its agents.
struct Joined {
    party: Party,
    directory: TempDir,
    fleet: Fleet,
    mode: Mode,
}

/// The fleet's resolver learns only of the hub, since these agents are not started through their party.
fn join(fleet: &Fleet, name: &str) -> Joined {
    let directory = TempDir::new().unwrap();
    Joined { party: fleet.party(name), directory, fleet: fleet.clone(), mode: Mode::Strict }
}

impl Joined {
    fn builder_with(&self, adjust: impl FnOnce(MemberSettings) -> MemberSettings) -> AgentBuilder {
        let Party { identity, policy, audit, .. } = &self.party;
        let enforcer = Enforcer::new(Arc::new(policy.clone()), self.mode, AuditLog::new(audit.clone()));
        let roster =
            Roster::new(identity.id().clone()).with_standing(id("planner"), vec!["read".into()], Some(5));
        let settings =
            MemberSettings::new(id("hub"), self.directory.path()).listed(Arc::new(self.fleet.clone()));
        let member = Member::new(adjust(settings), identity.clone(), &enforcer, roster.clone()).unwrap();
        // With one attempt, only the resolver can get a call past a dead replica.
        let once = ClientSettings::default().max_attempts(1);
        let transport = Transport::new(identity.clone(), member.resolver(), once);
        AgentBuilder::new(identity.id().agent_name().unwrap(), identity.clone(), enforcer, transport)
            .roster(roster.with_live_standing(member.standing()))
            .outbound_settings(OutboundSettings::default().discovery(member.discovery()))
            .companions(member.companions())
    }

    fn builder(&self) -> AgentBuilder {
        self.builder_with(|settings| settings)
    }

    /// An agent whose `find`, tagged `search`, answers with `label`.
    async fn start(&self, label: &'static str) -> RunningAgent {
        self.builder().capability(find(label)).capability(hang()).start().await.unwrap()
    }
}

fn find(label: &'static str) -> Capability {
    Capability::new("find", move |_: Context, _: Value| async move { Ok(label) }).tag("search")
}

fn hang() -> Capability {
    Capability::new("hang", |_: Context, _: NoInput| std::future::pending::<weave_agent::Result<()>>())
}

fn lively() -> HubSettings {
    settings().heartbeat_interval(Duration::from_millis(300))
}

async fn listed(fleet: &Fleet, name: &str) -> Option<ListedAgent> {
    fleet.operator().hub().discover(&Query::default().agent(name)).await.unwrap().agents.pop()
}

async fn until_listed(fleet: &Fleet, name: &str, instances: usize) {
    until(async || listed(fleet, name).await.map_or(0, |agent| agent.instances.len()) == instances).await;
}

async fn ask(caller: &RunningAgent, target: &str) -> Result<String, CallError> {
    caller.call(target, "find", &json!({})).await
}

async fn answers_of(caller: &RunningAgent, target: &str, calls: usize) -> HashSet<String> {
    let mut seen = HashSet::new();
    for _ in 0..calls {
        seen.insert(ask(caller, target).await.unwrap());
    }
    seen
}

async fn change(fleet: &Fleet, change: StandingChange) {
    fleet.operator().hub().set_standing(&change).await.unwrap();
}

fn is_suspension(outcome: &Result<String, CallError>, by: Side) -> bool {
    matches!(outcome, Err(CallError::Denied { side, reason, .. }) if *side == by && reason.contains("is suspended"))
}

#[tokio::test]
async fn an_agent_starts_before_its_hub_registers_again_when_forgotten_and_leaves() {
    let mut fleet = Fleet::new();
    let joined = join(&fleet, "worker");
    let worker = joined.start("one").await;

    let hub = fleet.start_hub(lively()).await;
    until_listed(&fleet, "worker", 1).await;
    let first = listed(&fleet, "worker").await.unwrap().instances.remove(0);
    assert_eq!(first.address.to_string(), worker.local_addr().to_string());
    until(async || listed(&fleet, "worker").await.unwrap().instances[0].seen_at > first.seen_at).await;

    drop(hub);
    fleet.records = Arc::new(MemoryRecords::default());
    let _hub = fleet.start_hub(lively()).await;
    until_listed(&fleet, "worker", 1).await;

    worker.stop().await;
    assert_eq!(listed(&fleet, "worker").await, None);
}

#[tokio::test]
async fn heartbeats_carry_the_agents_health() {
    struct Ailing(AtomicUsize);
    #[weave_a2a::async_trait]
    impl weave_authz::Authorizer for Ailing {
        async fn decide(&self, _: &weave_authz::PolicyInput) -> Verdict {
            Verdict::allow()
        }

        async fn health(&self) -> Result<(), String> {
            if self.0.load(SeqCst) == 0 { Ok(()) } else { Err("unwell".into()) }
        }
    }
    let (fleet, directory, policy) = (Fleet::new(), TempDir::new().unwrap(), Arc::new(Ailing(0.into())));
    let (_hub, party) = (fleet.start_hub(lively()).await, fleet.party("worker"));
    let enforcer = Enforcer::new(policy.clone(), Mode::Strict, AuditLog::off());
    let settings = MemberSettings::new(id("hub"), directory.path()).listed(Arc::new(fleet.clone()));
    let member = Member::new(settings, party.identity.clone(), &enforcer, Roster::new(id("worker"))).unwrap();
    let builder = AgentBuilder::new("worker", party.identity.clone(), enforcer, party.transport());
    let _worker = builder.capability(find("one")).companions(member.companions()).start().await.unwrap();

    for (ailments, health) in [(0, Liveness::Healthy), (1, Liveness::Degraded), (0, Liveness::Healthy)] {
        policy.0.store(ailments, SeqCst);
        until(async || listed(&fleet, "worker").await.is_some_and(|agent| agent.health == health)).await;
    }
}

#[tokio::test]
async fn calls_spread_over_replicas_and_pass_a_dead_one_with_the_hub_down() {
    let fleet = Fleet::new();
    let hub = fleet.start_hub(settings()).await;
    let (worker, planner) = (join(&fleet, "worker"), join(&fleet, "planner"));
    let (one, _two) = (worker.start("one").await, worker.start("two").await);
    until_listed(&fleet, "worker", 2).await;
    let caller = planner.builder().capability(hang()).start().await.unwrap();
    assert_eq!(answers_of(&caller, "worker", 40).await.len(), 2);
    assert_eq!(answers_of(&caller, "tag:search", 40).await.len(), 2);

    drop(hub);
    one.stop().await;
    let two = HashSet::from(["two".to_owned()]);
    assert_eq!(answers_of(&caller, "worker", 20).await, two);

    drop(caller);
    let restarted = planner.builder().capability(hang()).start().await.unwrap();
    assert_eq!(answers_of(&restarted, "tag:search", 20).await, two);
    assert!(matches!(ask(&restarted, "tag:other").await, Err(CallError::Unreachable(_))));
}

#[tokio::test]
async fn an_agent_that_has_moved_is_followed() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, planner) = (join(&fleet, "worker"), join(&fleet, "planner"));
    let (before, caller) = (worker.start("before").await, planner.start("").await);
    until(async || ask(&caller, "worker").await.is_ok()).await;
    let _after = worker.start("after").await;
    before.stop().await;
    until(async || ask(&caller, "worker").await.is_ok_and(|label| label == "after")).await;
}

#[tokio::test]
async fn an_address_from_the_hub_must_still_prove_the_id() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (other, worker, planner) = (join(&fleet, "other"), join(&fleet, "worker"), join(&fleet, "planner"));
    let bystander = other.builder().capability(hang()).start().await.unwrap();
    let misplaced = |settings: MemberSettings| settings.advertise(bystander.local_addr().try_into().unwrap());
    let real = worker.builder_with(misplaced).capability(find("real")).start().await.unwrap();
    until_listed(&fleet, "worker", 1).await;

    let caller = planner.builder().capability(hang()).start().await.unwrap();
    let Err(CallError::Unreachable(error)) = ask(&caller, "tag:search").await else {
        panic!("it was called")
    };
    assert_eq!(error.kind(), ErrorKind::Untrusted);

    // What the operator lists comes before what the hub says.
    let peers = Directory::default().with_peer(id("worker"), real.local_addr().try_into().unwrap());
    let pinned = planner.builder_with(|settings| settings.listed(Arc::new(peers))).capability(hang());
    assert_eq!(ask(&pinned.start().await.unwrap(), "worker").await.unwrap(), "real");
}

#[tokio::test]
async fn a_call_by_tag_passes_over_agents_that_are_dead_or_that_our_policy_refuses() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let joined = ["dead", "barred", "good"].map(|name| (name, join(&fleet, name)));
    let mut agents = Vec::new();
    for (name, joined) in &joined {
        agents.push(joined.start(name).await);
        until_listed(&fleet, name, 1).await;
    }
    drop(agents.remove(0));
    let planner = join(&fleet, "planner");
    let bar = |names: &'static [&str]| {
        planner.party.policy.set(move |input| match names.contains(&input.callee_name()) {
            true => Verdict::denied(),
            false => Verdict::allow(),
        });
    };
    let caller = planner.builder().capability(hang()).start().await.unwrap();
    bar(&["barred"]);
    assert_eq!(answers_of(&caller, "tag:search", 20).await, HashSet::from(["good".to_owned()]));
    bar(&["barred", "good", "dead"]);
    assert!(matches!(ask(&caller, "tag:search").await, Err(CallError::Denied { side: Side::Caller, .. })));
}

#[tokio::test]
async fn a_refusal_by_the_hub_is_not_bridged_like_an_outage() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, planner) = (join(&fleet, "worker"), join(&fleet, "planner"));
    let (_worker, caller) =
        (worker.start("one").await, planner.builder().capability(hang()).start().await.unwrap());
    until(async || ask(&caller, "tag:search").await.is_ok()).await;
    fleet.hub_policy.deny_all();
    until(async || matches!(ask(&caller, "tag:search").await, Err(CallError::Denied { .. }))).await;
}

#[tokio::test]
async fn a_capability_discovers_tools_with_their_schemas() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, planner) = (join(&fleet, "worker"), join(&fleet, "planner"));
    let sum =
        Capability::new("sum", |_: Context, terms: Vec<i64>| async move { Ok(terms.iter().sum::<i64>()) });
    let _worker = worker.builder().capability(sum.tag("math")).capability(hang()).start().await.unwrap();
    until_listed(&fleet, "worker", 1).await;
    let tools = Capability::new("tools", |ctx: Context, _: NoInput| async move {
        let search = Search::default().tag("ma*").health(HealthStatus::Healthy).with_schemas();
        Ok(json!(ctx.discover(&search).await?))
    });
    let caller = planner.builder().capability(tools.durable()).start().await.unwrap();

    let found: Vec<FoundAgent> = caller.call("planner", "tools", &json!({})).await.unwrap();
    let [FoundAgent { id: agent, capabilities, .. }] = &*found else { panic!("{found:?}") };
    assert_eq!((agent, capabilities.len(), &*capabilities[0].name), (&id("worker"), 1, "sum"));
    assert_eq!(capabilities[0].input_schema.as_ref().unwrap()["type"], "array");
}

#[tokio::test]
async fn a_replay_keeps_the_choice_that_was_made() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (first, second, planner) = (join(&fleet, "first"), join(&fleet, "second"), join(&fleet, "planner"));
    let (store, runs) = (Arc::new(MemoryStore::default()), Arc::new(AtomicUsize::new(0)));
    let start = async || {
        let runs = runs.clone();
        let plan = Capability::new("plan", move |ctx: Context, _: NoInput| {
            runs.fetch_add(1, SeqCst);
            async move {
                let label: String = ctx.call("tag:search", "find", &json!({})).await?;
                ctx.ask("Go on?").await?;
                Ok(label)
            }
        });
        planner.builder().capability(plan.durable()).task_log(store.clone()).start().await.unwrap()
    };
    let (chosen, caller) = (first.start("first").await, start().await);
    until_listed(&fleet, "first", 1).await;
    let Err(CallError::Waiting(task)) = caller.call::<_, String>("planner", "plan", &json!({})).await else {
        panic!("it did not ask")
    };

    caller.stop().await;
    chosen.stop().await;
    let _other = second.start("second").await;
    until_listed(&fleet, "second", 1).await;
    let caller = start().await;
    until(async || ask(&caller, "tag:search").await.is_ok_and(|label| label == "second")).await;
    let client = caller.outbound().client("planner").unwrap();
    let reply = client.send_message(Message::user("yes").with_task(task.id)).await.unwrap();
    assert_eq!((reply.output(), runs.load(SeqCst)), (json!("first"), 2));
}

#[tokio::test]
async fn grants_and_trust_reach_policy_and_their_loss_ends_a_stream() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, planner) = (join(&fleet, "worker"), join(&fleet, "planner"));
    worker.party.policy.set(|input| {
        let is_granted = input.capabilities() == ["read", "write"] && input.trust() == Some(80);
        if is_granted || input.direction() == Direction::Outbound {
            Verdict::allow()
        } else {
            Verdict::denied()
        }
    });
    let (_worker, caller) = (worker.start("one").await, planner.start("").await);
    until(async || matches!(ask(&caller, "worker").await, Err(CallError::Denied { .. }))).await;

    change(&fleet, StandingChange::of(id("planner")).grant("write").grant("read").trust(Some(80))).await;
    until(async || ask(&caller, "worker").await.is_ok()).await;
    let client = caller.outbound().client("worker").unwrap();
    let events = client.send_streaming_message(Message::user(json!({})).with_skill("hang")).await.unwrap();
    change(&fleet, StandingChange::of(id("planner")).revoke("write")).await;
    let last = tokio::time::timeout(PATIENCE, events.collect::<Vec<_>>()).await.unwrap().pop().unwrap();
    assert_eq!(last.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn a_suspension_holds_with_policy_disabled_ends_streams_and_outlasts_a_restart() {
    let fleet = Fleet::new();
    let hub = fleet.start_hub(settings()).await;
    let worker = Joined { mode: Mode::Disabled, ..join(&fleet, "worker") };
    // Not a member, so it goes on calling whatever the hub says.
    let rogue = fleet.party("planner");
    let start =
        async || worker.party.start(worker.builder().capability(find("one")).capability(hang())).await;
    let (callee, outbound) = (start().await, rogue.outbound());
    let call = async || outbound.call("worker", "find", &json!({})).await;
    let client = outbound.client("worker").unwrap();
    let mut events =
        client.send_streaming_message(Message::user(json!({})).with_skill("hang")).await.unwrap();
    assert_ne!(events.next().await.unwrap().unwrap().update.state(), Some(TaskState::Failed));

    change(&fleet, StandingChange::of(id("planner")).suspend("leaked key")).await;
    let last = tokio::time::timeout(PATIENCE, events.collect::<Vec<_>>()).await.unwrap().pop().unwrap();
    assert!(last.unwrap_err().message().contains("the caller is suspended"));
    assert!(is_suspension(&call().await, Side::Callee));
    assert!(is_suspension(&ask(&callee, "planner").await, Side::Caller));
    assert!(json!(worker.party.audit.records()).to_string().contains("the caller is suspended"));

    drop((hub, callee));
    let _callee = start().await;
    assert!(is_suspension(&call().await, Side::Callee));

    let _hub = fleet.start_hub(settings()).await;
    change(&fleet, StandingChange::of(id("planner")).resume()).await;
    until(async || call().await.is_ok()).await;
}

#[tokio::test]
async fn a_suspension_arrives_whatever_the_agents_policy_and_covers_the_chain_and_the_agent_itself() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, middle) = (join(&fleet, "worker"), fleet.party("middle"));
    worker.party.policy.set(|input| match input.direction() {
        Direction::Inbound => Verdict::allow(),
        _ => Verdict::denied(),
    });
    let _worker = worker.party.start(worker.builder().capability(find("one"))).await;
    let relay = Capability::new("find", |ctx: Context, input: Value| async move {
        Ok(ctx.call::<_, String>("worker", "find", &input).await.unwrap_or_else(|error| error.to_string()))
    });
    let middle = middle.start(middle.builder().capability(relay)).await;
    let origin = fleet.party("planner").outbound();
    let through = async || origin.call::<_, String>("middle", "find", &json!({})).await.unwrap();
    assert_eq!(through().await, "one");

    change(&fleet, StandingChange::of(id("planner")).suspend("left")).await;
    until(async || through().await.contains("a member of the chain is suspended")).await;
    assert_eq!(ask(&middle, "worker").await.unwrap(), "one");

    change(&fleet, StandingChange::of(id("worker")).suspend("faulty")).await;
    until(async || is_suspension(&ask(&middle, "worker").await, Side::Callee)).await;
    change(&fleet, StandingChange::of(id("worker")).resume()).await;
    until(async || ask(&middle, "worker").await.is_ok()).await;
}

#[tokio::test]
async fn unreadable_standing_stops_the_start_and_unreadable_answers_do_not() {
    let worker = join(&Fleet::new(), "worker");
    fs::write(worker.directory.path().join("answers.json"), "{").unwrap();
    drop(worker.start("one").await);
    for (content, problem) in [("{", "EOF"), (r#"{"version": 2, "content": 0}"#, "format 2")] {
        fs::write(worker.directory.path().join("standing.json"), content).unwrap();
        let Err(StartError::BackgroundService(_, cause)) = worker.builder().capability(hang()).start().await
        else {
            panic!("it started")
        };
        assert!(
            cause.to_string().contains("standing.json") && cause.to_string().contains(problem),
            "{cause}"
        );
    }
}

#[tokio::test]
async fn an_agent_serves_nobody_until_it_has_heard_from_its_hub_and_then_outlasts_it() {
    let fleet = Fleet::new();
    let worker = join(&fleet, "worker");
    let start = async || worker.party.start(worker.builder().capability(find("one"))).await;
    let call =
        async |name| fleet.party(name).outbound().call::<_, String>("worker", "find", &json!({})).await;
    // A restart must not take what the first start wrote for the hub's word.
    drop(start().await);
    let agent = start().await;
    for outcome in [call("planner").await, ask(&agent, "planner").await] {
        let Err(CallError::Unreachable(error)) = outcome else { panic!("{outcome:?}") };
        assert!(error.kind() == ErrorKind::Unavailable && error.retry_after().is_some(), "{error}");
    }
    let health = agent.outbound().health("worker").await.unwrap();
    assert!(health.status == HealthStatus::Degraded && health.components["standing"].contains("hub"));

    let hub = fleet.start_hub(settings()).await;
    until(async || call("planner").await.is_ok()).await;
    until(async || listed(&fleet, "worker").await.is_some_and(|agent| agent.health == Liveness::Healthy))
        .await;

    drop((hub, agent));
    let _agent = start().await;
    assert_eq!(call("planner").await.unwrap(), "one");
}

#[tokio::test]
async fn a_file_of_the_first_release_counts_unless_it_is_empty() {
    let fleet = Fleet::new();
    let worker = join(&fleet, "worker");
    let suspended = json!({id("rogue").as_str(): {"capabilities": [], "trust": null, "suspended": true}});
    for (content, is_served) in [(json!({}), false), (suspended, true)] {
        let stored = json!({"version": 1, "content": content});
        fs::write(worker.directory.path().join("standing.json"), stored.to_string()).unwrap();
        let _agent = worker.party.start(worker.builder().capability(find("one"))).await;
        let call =
            async |name| fleet.party(name).outbound().call::<_, String>("worker", "find", &json!({})).await;
        assert_eq!((call("planner").await.is_ok(), call("rogue").await.is_ok()), (is_served, false));
    }
}
