//! Per-caller limits, over real connections.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::join_all;
use serde_json::json;
use tracing::{Event, Level, Metadata, Subscriber, span};
use weave_a2a::{Binding, Client, Error, ErrorKind, EventStream, ListTasks, Message, Reply, TaskId};
use weave_agent::{CallError, CallerLimits, CallerQuota, RunningAgent};

use crate::world::{Member, PATIENCE, World, ask, next, task, until};

/// Nothing comes back within a test.
fn only(requests: u32) -> CallerLimits {
    CallerLimits::new(CallerQuota::default().rate(0.001, requests))
}

fn at_once(requests: usize) -> CallerLimits {
    CallerLimits::new(CallerQuota::default().max_concurrent(requests))
}

async fn serve(worker: &Member, limits: CallerLimits) -> RunningAgent {
    worker.start(worker.builder().capabilities(worker.capabilities()).caller_limits(limits)).await
}

fn client(world: &World, name: &str) -> Client {
    world.member(name).outbound().client("worker").unwrap()
}

async fn echo(client: &Client) -> Result<Reply, Error> {
    client.send_message(Message::user("hi")).await
}

async fn refusal(client: &Client) -> ErrorKind {
    echo(client).await.unwrap_err().kind()
}

/// A stream that stays open until the worker's gate lets its task end.
async fn hold(client: &Client) -> (TaskId, EventStream) {
    let mut events = client.send_streaming_message(ask("gated", json!(1))).await.unwrap();
    (next(&mut events).await.unwrap().unwrap().update.task_id().unwrap().clone(), events)
}

/// Counts this thread's warnings, which under a test's runtime are the whole agent's.
#[derive(Clone, Default)]
struct Warnings(Arc<AtomicUsize>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::WARN
    }
    fn event(&self, _: &Event<'_>) {
        self.0.fetch_add(1, SeqCst);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test]
async fn a_flood_gets_its_burst_and_leaves_no_task_no_audit_record_and_one_log_line() {
    // With only one subscriber, tracing would take another thread's lack of interest for everyone's.
    let (warnings, _second) = (Warnings::default(), tracing::Dispatch::new(Warnings::default()));
    let world = World::new();
    let (worker, alice) = (world.member("worker"), client(&world, "alice"));
    let _agent = serve(&worker, only(3)).await;
    alice.card().await.unwrap();

    let counting = tracing::subscriber::set_default(warnings.clone());
    let outcomes = join_all((0..200).map(|_| echo(&alice))).await;
    drop(counting);
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!(refusals, [ErrorKind::RateLimited; 197]);
    assert_eq!((worker.policy.asked().len(), worker.audit.records().len()), (3, 3));
    assert_eq!(warnings.0.load(SeqCst), 1);
    echo(&client(&world, "bob")).await.unwrap();
}

#[tokio::test]
async fn one_quota_spans_bindings_and_connections_and_no_refusal_opens_the_circuit() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), world.member("alice"));
    let _agent = serve(&worker, only(1)).await;
    echo(&client(&world, "alice")).await.unwrap();
    for binding in [
        Binding::JsonRpc,
        Binding::Rest,
        Binding::JsonRpcV0_3,
        #[cfg(feature = "grpc")]
        Binding::Grpc,
    ] {
        let client = alice.outbound().client_with("worker", binding).unwrap();
        for _ in 0..10 {
            let error = echo(&client).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::RateLimited, "{binding:?}");
            assert!((500..=1000).contains(&error.retry_after().unwrap().as_secs()), "{binding:?}");
        }
    }
    let (status, answer) = alice.post("worker", "ListTasks", json!({}), &[]).await;
    assert_eq!((status, &answer["error"]["code"]), (429, &json!(-32000)));
}

#[tokio::test]
async fn denied_requests_use_up_the_quota_too() {
    let world = World::new();
    let (worker, mallory) = (world.member("worker"), client(&world, "mallory"));
    let _agent = serve(&worker, only(1)).await;
    worker.policy.deny_all();
    assert_eq!(refusal(&mallory).await, ErrorKind::PermissionDenied);
    assert_eq!(refusal(&mallory).await, ErrorKind::RateLimited);
}

#[tokio::test]
async fn a_stream_holds_its_place_until_it_ends_is_canceled_or_is_dropped() {
    let world = World::new();
    let (worker, bob) = (world.member("worker"), client(&world, "bob"));
    let _agent = serve(&worker, at_once(1)).await;
    for ending in ["ends", "is-canceled", "is-dropped"] {
        let alice = client(&world, ending);
        let (task, events) = hold(&alice).await;
        let error = echo(&alice).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.retry_after()),
            (ErrorKind::RateLimited, Some(Duration::from_secs(1)))
        );
        echo(&bob).await.unwrap();
        match ending {
            "ends" => worker.gate.add_permits(1),
            "is-canceled" => drop(alice.cancel_task(task).await.unwrap()),
            _ => drop(events),
        }
        let listing = alice.with_patience(PATIENCE).list_tasks(ListTasks::default()).await;
        assert_eq!(listing.unwrap().total_size, 1, "a stream that {ending}");
    }
}

#[tokio::test]
async fn a_blocking_send_holds_its_place_until_its_caller_hangs_up() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), client(&world, "alice"));
    let _agent = serve(&worker, at_once(1)).await;
    let crowded = async {
        until(async || !worker.policy.asked().is_empty()).await;
        refusal(&alice).await
    };
    tokio::select! {
        reply = alice.send_message(ask("gated", json!(1))) => panic!("{reply:?}"),
        kind = crowded => assert_eq!(kind, ErrorKind::RateLimited),
    }
    until(async || echo(&alice).await.is_ok()).await;
}

#[tokio::test]
async fn the_reserve_serves_a_renewal_but_no_new_task_that_poses_as_one() {
    let world = World::new();
    let (worker, alice) = (world.member("worker"), client(&world, "alice"));
    let _agent = serve(&worker, only(1)).await;
    let ended = task(echo(&alice).await).id;
    let mut renewal = Message::user("hi");
    renewal.metadata.insert(weave_agent::CHAIN_EXTENSION.into(), json!({"renewal": true}));
    let posing = alice.send_message(renewal.clone()).await.unwrap_err();
    let too_late = alice.send_message(renewal.with_task(ended)).await.unwrap_err();
    assert_eq!((posing.kind(), too_late.kind()), (ErrorKind::RateLimited, ErrorKind::UnsupportedOperation));
}

#[tokio::test]
async fn a_full_table_forgets_the_caller_idle_for_longest_and_not_one_that_floods() {
    let world = World::new();
    let _agent = serve(&world.member("worker"), only(1).max_callers(2)).await;
    let (first, flooder) = (client(&world, "first"), client(&world, "flooder"));
    echo(&flooder).await.unwrap();
    for other in [first.clone(), client(&world, "second"), first] {
        echo(&other).await.unwrap();
        assert_eq!(refusal(&flooder).await, ErrorKind::RateLimited);
    }
}

#[tokio::test]
async fn a_caller_with_a_request_open_is_never_forgotten() {
    let world = World::new();
    let _agent = serve(&world.member("worker"), at_once(1).max_callers(1)).await;
    let (alice, bob) = (client(&world, "alice"), client(&world, "bob"));
    let held = hold(&alice).await;
    assert_eq!(refusal(&bob).await, ErrorKind::Unavailable);
    assert_eq!(refusal(&alice).await, ErrorKind::RateLimited);
    drop(held);
    until(async || echo(&client(&world, "bob")).await.is_ok()).await;
}

#[tokio::test]
async fn calls_wait_for_their_turn_within_their_timeout_from_a_task_too() {
    let world = World::new();
    let (worker, middle) = (world.member("worker"), world.member("middle"));
    let _worker = serve(&worker, CallerLimits::new(CallerQuota::default().rate(5.0, 1))).await;
    let _middle = middle.serve().await;
    let alice = world.member("alice").outbound();
    let calls = [("worker", "echo"), ("middle", "relay")].repeat(4).into_iter();
    let calls = calls.map(|(target, name)| alice.call::<_, String>(target, name, "worker").into_future());
    for outcome in join_all(calls).await {
        outcome.unwrap();
    }
    assert_eq!(worker.audit.records().len(), 8);
}

#[tokio::test]
async fn a_call_whose_turn_comes_after_its_timeout_says_so_without_waiting() {
    let world = World::new();
    let _worker = serve(&world.member("worker"), only(1)).await;
    let _middle = world.member("middle").serve().await;
    let alice = world.member("alice").outbound();
    let call = |target, name| alice.call::<_, String>(target, name, "worker");
    call("worker", "echo").await.unwrap();
    let error = call("worker", "echo").await.unwrap_err();
    assert!(matches!(&error, CallError::RateLimited(why) if why.retry_after() > Some(PATIENCE)), "{error}");

    call("middle", "relay").await.unwrap();
    let error = call("middle", "relay").await.unwrap_err().to_string();
    assert!(error.contains("a call to another agent was refused with RATE_LIMITED"), "{error}");
}
