//! `weave sidecar`, with `weave proxy` as the plain agent behind it.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
    process::Child,
    time::timeout,
};

use crate::{
    fixture::{PATIENCE, PLANNER, WORKER, World, config, finish, weave},
    plain::{Proxy, send_http1},
};

/// The worker's policy serves this name too.
const GUARD: &str = "spiffe://example.org/agent/reviewer";

/// Makes the sidecar the planner's peer `guard`, and gives the address for the upstream's calls.
async fn start(world: &mut World, upstream: &Proxy, require_token: bool) -> (Child, String) {
    let mut settings = config(&world.ca, world.dir.path(), GUARD);
    settings["server"] = json!({"host": "127.0.0.1", "port": 0});
    settings["peers"] = json!({"worker": {"spiffe_id": WORKER, "address": world.worker.local_addr()}});
    settings["sidecar"] = json!({"upstream": upstream.url, "egress": "127.0.0.1:0"});
    // Requiring it is the default.
    if !require_token {
        settings["sidecar"]["require_token"] = false.into();
    }
    let file = world.write("guard.json", settings.to_string());
    let mut child = weave(&["sidecar", "--config"]).arg(file).spawn().unwrap();

    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let mut after = async |prefix: &str| {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("it ended early");
        line.strip_prefix(prefix).unwrap().to_owned()
    };
    world.planner["peers"]["guard"] =
        json!({"spiffe_id": GUARD, "address": after("listening on https://").await});
    let egress = after("calls go out through http://").await;
    (child, egress)
}

#[tokio::test]
async fn it_guards_an_agent_keeps_its_tasks_through_a_kill_and_stops_on_a_signal() {
    let mut world = World::new().await;
    let upstream = Proxy::start(&world, "127.0.0.1:0", &[]).await;
    let (mut sidecar, _) = start(&mut world, &upstream, false).await;
    world.run(&["call", "guard", "guarded", "--data", "{}"]).await.exits(3).says("not for you");
    assert!(world.audit_log("reviewer").contains(PLANNER) && !world.audit_log("worker").contains("guarded"));
    let asking = world.run(&["call", "guard", "greet", "--data", "{}", "--json"]).await.exits(5).json();
    sidecar.kill().await.unwrap();

    let (sidecar, _) = start(&mut world, &upstream, false).await;
    let answer = ["call", "guard", "greet", "--text", "Ada", "--task-id", asking["id"].as_str().unwrap()];
    assert!(world.run(&answer).await.exits(0).stdout.contains("Hello, Ada"));

    kill_process(Pid::from_raw(sidecar.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
    let log = finish(sidecar).await.exits(0).stderr;
    let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!(last["message"], "stopped");
}

#[tokio::test]
async fn the_upstreams_calls_need_a_token_unless_that_is_turned_off() {
    let mut world = World::new().await;
    let upstream = Proxy::start(&world, "127.0.0.1:0", &[]).await;
    for (require_token, status) in [(true, 403), (false, 200)] {
        let (mut sidecar, egress) = start(&mut world, &upstream, require_token).await;
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}).to_string();
        let request = http::Request::post("/worker").header("host", &egress).header("a2a-version", "1.0");
        let request = request.header("content-type", "application/json").body(call).unwrap();
        assert_eq!(send_http1(TcpStream::connect(&egress).await.unwrap(), request).await.status(), status);
        assert_eq!(world.audit_log("worker").contains(GUARD), !require_token);
        sidecar.kill().await.unwrap();
    }
}

#[tokio::test]
async fn a_config_without_the_section_is_told_what_to_add() {
    World::new().await.run(&["sidecar"]).await.exits(2).says("no `sidecar` section").says("upstream:");
}
