//! What an agent records beside its decisions.

mod quota;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};
use weave_agent::{Approval, Capability, Context, ExpectedSigner, LiveStanding, Roster, Standing};
use weave_authz::CheckpointChecker;

use crate::world::{Member, World, ask, id, task, until};

fn events(member: &Member, event_type: &str) -> Vec<Value> {
    member.audit.everything().into_iter().filter(|record| record["event_type"] == event_type).collect()
}

async fn first(member: &Member, event_type: &str) -> Value {
    until(async || !events(member, event_type).is_empty()).await;
    events(member, event_type).remove(0)
}

/// Fails a handshake, from the loopback address that ends in `host`.
async fn speak_plainly(host: u8, agent: SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, host], 0).into()).unwrap();
    let mut stream = socket.connect(agent).await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.ok();
}

#[tokio::test]
async fn a_durable_tasks_start_its_calls_and_its_place_in_a_list_all_name_it() {
    let world = World::new();
    let (worker, helper, planner) = (world.member("worker"), world.member("helper"), world.member("planner"));
    let relay = Capability::new("relay", |ctx: Context, _: Value| async move {
        Ok(ctx.call::<_, String>(id("helper").as_str(), "whoami", &()).await?)
    });
    let _agents = (helper.serve().await, worker.start(worker.builder().capability(relay.durable())).await);
    planner.outbound().call::<_, String>(id("worker").as_str(), "relay", &()).await.unwrap();
    let (_, listed) = planner.post("worker", "ListTasks", json!({}), &[]).await;
    let task = &listed["result"]["tasks"][0]["id"];

    let (started, decisions) = (first(&worker, "TASK_STARTED").await, events(&worker, "AUTH_CHECK"));
    assert_eq!(
        [&started["details"]["task_id"], &started["decision_id"]],
        [task, &decisions[0]["decision_id"]]
    );
    let named = || decisions.iter().filter(|decision| decision["task_id"] == *task);
    assert!(named().any(|it| it["direction"] == "outbound") && named().any(|it| it["listing"] == true));
}

#[tokio::test]
async fn one_life_leaves_every_kind_of_event_and_no_payload() {
    let (world, live) = (World::new(), LiveStanding::default());
    let worker = world.member("worker");
    worker.policy.revise("one");
    let roster = Roster::new(id("worker")).with_live_standing(live.clone());
    let agent = worker.start(worker.builder().capabilities(worker.capabilities()).roster(roster)).await;
    let planner = world.member("planner").outbound();
    planner.call::<_, String>(id("worker").as_str(), "echo", "a-secret").await.unwrap();

    let (decision, run) = (first(&worker, "AUTH_CHECK").await, first(&worker, "CAPABILITY_CALL").await);
    for key in ["decision_id", "policy_revision", "chain", "trace_id"] {
        assert_eq!(run[key], decision[key], "{key}");
    }
    assert_eq!([&run["details"]["action"], &run["details"]["outcome"]], ["echo", "completed"]);
    assert_eq!(first(&worker, "PEER_VERIFICATION").await["details"]["peer_id"], id("planner").as_str());

    worker.policy.revise("two");
    assert_eq!(first(&worker, "POLICY_UPDATE").await["details"], json!({"before": "one", "after": "two"}));

    worker.provider.set(world.ca.credentials(&id("worker"), Duration::from_secs(600)).unwrap());
    let rotation = first(&worker, "IDENTITY_ROTATION").await["details"].take();
    assert_eq!(rotation["before"], first(&worker, "STARTUP").await["details"]["svid"]);
    assert_ne!(rotation["before"]["certificate"], rotation["after"]["certificate"]);

    live.replace([(id("planner"), Standing::default().with_suspension(true))]);
    assert_eq!(first(&worker, "CONFIG_CHANGE").await["details"]["changes"][0]["after"]["suspended"], true);

    agent.stop().await;
    agent.stop().await;
    let records = worker.audit.everything();
    let kinds: Vec<_> = records.iter().map(|record| record["event_type"].as_str().unwrap()).collect();
    assert!(kinds.starts_with(&["STARTUP"]) && kinds.ends_with(&["SHUTDOWN", "CHECKPOINT"]), "{kinds:?}");
    assert_eq!((BTreeSet::from_iter(&kinds).len(), events(&worker, "SHUTDOWN").len()), (9, 1), "{kinds:?}");
    assert!(!json!(records).to_string().contains("a-secret"));
}

#[tokio::test]
async fn a_handler_that_errs_or_panics_is_recorded_without_its_words() {
    let world = World::new();
    let (worker, planner) = (world.member("worker"), world.member("planner").outbound());
    let _agent = worker.serve().await;
    for panics in [false, true] {
        planner.call::<_, ()>(id("worker").as_str(), "fail", &panics).await.unwrap_err();
    }
    until(async || events(&worker, "CAPABILITY_CALL").len() == 2).await;
    let runs = events(&worker, "CAPABILITY_CALL");
    assert_eq!([&runs[0]["details"]["outcome"], &runs[1]["details"]["outcome"]], ["failed", "failed"]);
    assert!(!json!(runs).to_string().contains("secret-detail"));
}

#[tokio::test]
async fn many_failed_handshakes_take_one_record_and_a_summary() {
    let worker = World::new().member("worker");
    let agent = worker.serve().await;
    for _ in 0..200 {
        speak_plainly(1, agent.local_addr()).await;
    }
    agent.stop().await;
    let records = events(&worker, "PEER_VERIFICATION");
    let [refusal, summary] = &records[..] else { panic!("{records:#?}") };
    assert_eq!([&refusal["details"]["outcome"], &summary["details"]["outcome"]], ["refused", "summary"]);
    assert_eq!(summary["details"]["reasons"][refusal["details"]["reason"].as_str().unwrap()], 199);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn failed_handshakes_from_many_hosts_take_a_bounded_number_of_records() {
    let worker = World::new().member("worker");
    let agent = worker.serve().await;
    for host in 1..=40 {
        speak_plainly(host, agent.local_addr()).await;
    }
    agent.stop().await;
    let records = events(&worker, "PEER_VERIFICATION");
    assert_eq!((records.len(), &records[16]["details"]["refused"]), (17, &json!(24)));
}

#[tokio::test]
async fn a_checkpoints_certificate_is_judged_at_the_time_that_is_given() {
    let world = World::new();
    let worker = world.member("worker");
    worker.serve().await.stop().await;
    let jws = first(&worker, "CHECKPOINT").await["details"]["jws"].take();
    let signer = ExpectedSigner::new(id("worker"), world.ca.bundles());
    let open = |time| signer.open(jws.as_str().unwrap(), time);
    assert_eq!(open(SystemTime::now()).unwrap()["from"], 1);
    open(worker.identity.svid().unwrap().expires_at() + Duration::from_secs(3600)).unwrap_err();
}

#[tokio::test]
async fn a_callee_under_another_id_is_recorded_by_the_caller() {
    let world = World::new();
    let (planner, other) = (world.member("planner"), world.member("other").serve().await);
    world.place("worker", &other);
    planner.serve().await.call::<_, String>(id("worker").as_str(), "echo", "hi").await.unwrap_err();
    let details = first(&planner, "PEER_VERIFICATION").await["details"].take();
    assert_eq!([&details["outcome"], &details["expected_id"]], ["refused", id("worker").as_str()]);
    assert_eq!(details["reason"], format!("it is {}", id("other")));
}

#[tokio::test]
async fn a_run_that_parks_or_is_canceled_is_recorded_as_such() {
    let world = World::new();
    let worker = world.member("worker");
    let deploy = |ctx: Context, action: Value| async move {
        Ok(json!(ctx.approval(Approval::of(&action).approvers("spiffe://example.org/user/*")).await?))
    };
    let capabilities = [Capability::new("deploy", deploy).durable(), Capability::new("fleeting", deploy)];
    let _agent = worker.start(worker.builder().capabilities(Vec::from(capabilities))).await;
    let client = world.member("planner").outbound().client("worker").unwrap();

    client.send_message(ask("deploy", json!({}))).await.unwrap();
    assert_eq!(first(&worker, "CAPABILITY_CALL").await["details"]["outcome"], "parked");
    let waiting = task(client.send_message(ask("fleeting", json!({}))).await);
    client.cancel_task(waiting.id).await.unwrap();
    until(async || events(&worker, "CAPABILITY_CALL").len() == 2).await;
    assert_eq!(events(&worker, "CAPABILITY_CALL")[1]["details"]["outcome"], "canceled");
}
