use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio::time::sleep;
use weave::{a2a::Message, agent::Outbound, identity::Identity};

use super::weave;
use crate::harness::{Process, Server, Spire, eventually, free_address, in_time, succeeds, until};

const LIFETIME: Duration = Duration::from_secs(16);
/// SPIRE counts ten seconds of backdating into the half-life, so such an SVID is renewed every few seconds.
const SHORT_LIVED: &[&str] = &["-x509SVIDTTL", "16"];

fn listening_at(address: SocketAddr, peers: &Value) -> Value {
    json!({"server": {"port": address.port()}, "peers": peers})
}

/// Replaces the CA, and takes the old one out of the bundle once its SVIDs have ended.
async fn rotate_ca(spire: &Spire, witness: &Identity) {
    let roots = || witness.bundles().roots(witness.id().trust_domain()).to_vec();
    let (before, old) = (roots(), spire.authority("show", None));
    let new = spire.authority("prepare", None);
    until(|| roots().len() == 2).await;
    spire.authority("activate", Some(&new));
    // SPIRE withdraws the SVIDs of a tainted CA before it has made new ones, so none may be left.
    sleep(LIFETIME).await;
    spire.authority("taint", Some(&old));
    // It looks every five seconds whether its own SVIDs are from a tainted CA.
    sleep(Duration::from_secs(13)).await;
    spire.authority("revoke", Some(&old));
    until(|| roots().len() == 1).await;
    assert_ne!(roots(), before);
}

async fn relay(client: &Outbound, via: &str, target: &str, capability: &str) -> Value {
    let input = json!({"target": target, "capability": capability, "input": "hello"});
    client.call(via, "relay", &input).await.unwrap_or_else(|error| panic!("{via} to {target}: {error:?}"))
}

/// Calls as a sidecar's upstream does.
async fn echo_through(egress: SocketAddr, target: &str) -> Value {
    let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
    let post =
        weave::client::plain_http::client(false).build().unwrap().post(format!("http://{egress}/{target}/"));
    let reply: Value =
        post.header("a2a-version", "1.0").json(&request).send().await.unwrap().json().await.unwrap();
    reply.pointer("/result/task/artifacts/0/parts/0/text").unwrap_or(&reply).clone()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn no_call_fails_across_rotations_of_svids_and_the_ca_and_the_audit_log_still_verifies() {
    let spire = Spire::start("example.org").await;
    let [front, back, sidecar, egress] = [(); 4].map(|()| free_address());
    let peers =
        json!({"front": {"address": front}, "back": {"address": back}, "sidecar": {"address": sidecar}});
    let (front, _) = spire.reference_agent("front", listening_at(front, &peers), SHORT_LIVED).await;
    let _back = spire.reference_agent("back", listening_at(back, &peers), SHORT_LIVED).await;

    let mut upstream = Process::start(&mut Process::go(&["agent", "JSONRPC"]));
    let url = format!("http://{}", upstream.report().await["address"].as_str().unwrap());
    let mut sections = listening_at(sidecar, &peers);
    sections["sidecar"] = json!({"upstream": url, "egress": egress, "require_token": false});
    let program = spire.workload("sidecar", "weave");
    spire.register("/agent/sidecar", &program, SHORT_LIVED);
    let _sidecar =
        Server::start(&mut weave(&program, &spire.config("sidecar", sections), &["sidecar"])).await;

    let client = spire.client("client", json!({"peers": peers}), SHORT_LIVED).outbound().await.unwrap();
    let (is_over, identity) = (AtomicBool::new(false), client.identity().clone());
    let load = (0..4).map(async |route| {
        let (mut calls, mut svids) = (0, HashSet::new());
        while !is_over.load(Relaxed) {
            match route {
                0 => assert_eq!(relay(&client, "front", "back", "echo").await, "hello"),
                1 => assert_eq!(relay(&client, "back", "front", "echo").await, "hello"),
                2 => assert_eq!(relay(&client, "front", "sidecar", "shout").await, "HELLO"),
                _ => assert_eq!(echo_through(egress, "back").await, "hello"),
            }
            svids.insert(client.identity().svid().unwrap().chain()[0].to_vec());
            calls += 1;
            sleep(Duration::from_millis(20)).await;
        }
        println!("route {route}: {calls} calls under {} SVIDs", svids.len());
        assert!(calls > 30 && svids.len() > 4);
    });
    // SPIRE's commands block, so they get a thread of their own.
    let rotations = tokio::task::spawn_blocking(move || {
        (0..2).for_each(|_| tokio::runtime::Handle::current().block_on(rotate_ca(&spire, &identity)));
        std::thread::sleep(Duration::from_secs(2));
        spire
    });
    let rotations = rotations.inspect(|_| is_over.store(true, Relaxed));
    let spire = tokio::join!(rotations, join_all(load)).0.unwrap();

    front.process.interrupt();
    let mut verify = Process::binary("weave");
    verify
        .args(["audit", "verify", "--id", &spire.id("/agent/front")])
        .arg(spire.path(".weave/front/audit.jsonl"));
    let report = succeeds(verify.arg("--bundle").arg(spire.write_bundle("today.pem")));
    assert!(report.contains("spiffe://example.org/agent/front"), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn an_agent_survives_restarts_of_both_programs_and_its_streams_end_with_its_entry() {
    let mut spire = Spire::start("example.org").await;
    let (worker, entry) = spire.reference_agent("worker", json!({}), &["-x509SVIDTTL", "40"]).await;
    let peers = json!({"peers": {"worker": {"address": worker.address}}});
    let client = spire.client("client", peers, &[]).outbound().await.unwrap();
    let echo =
        async || assert_eq!(client.call::<_, String>("worker", "echo", "hello").await.unwrap(), "hello");
    let chat = Message::user("hello").with_skill("chat");
    let mut stream = client.client("worker").unwrap().send_streaming_message(chat).await.unwrap();

    let svid = || client.identity().svid().unwrap().chain()[0].to_vec();
    let before = svid();
    (spire.server, spire.agent) = (None, None);
    echo().await;
    spire.start_server().await;
    spire.run_agent(&[]).await;
    // A restarted agent makes new SVIDs, so this shows that its clients are back.
    eventually(async || {
        echo().await;
        (svid() != before).then_some(())
    })
    .await;
    while let Ok(event) = tokio::time::timeout(Duration::from_millis(500), stream.next()).await {
        event.expect("the stream is open").unwrap();
    }

    let mut worker = worker.process;
    spire.json(&["entry", "delete", "-entryID", &entry]);
    worker.wait_for(|line| line.contains("no identity issued").then_some(())).await;
    in_time(stream.next()).await.expect("a stream that is cut does not pass for whole").unwrap_err();
    client.call::<_, String>("worker", "echo", "hello").await.unwrap_err();
}
