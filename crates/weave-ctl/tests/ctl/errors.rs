use serde_json::json;
use weave_dev::DevCa;

use crate::fixture::{PLANNER, World, config, run, weave};

#[tokio::test]
async fn bad_usage_exits_2_with_an_error_object() {
    let world = World::new().await;
    world.write("utf16.json", b"\xff\xfe{\0}\0");
    std::fs::File::create(world.dir.path().join("huge.json")).unwrap().set_len(1 << 30).unwrap();
    let cases: [(&[&str], &str); 10] = [
        (&["worker"], "CAPABILITY"),
        (&["worker", "mirror", "--data", "1", "--text", "x"], "cannot be used with"),
        (&["worker", "mirror", "--timeout", "1e30"], "seconds"),
        (&["worker", "mirror", "--data", "{a}"], "line 1"),
        (&["worker", "mirror", "--data", "@absent.json"], "absent.json"),
        (&["worker", "mirror", "--data", "@utf16.json"], "valid UTF-8"),
        (&["worker", "mirror", "--data", "@huge.json"], "too large"),
        (&["no body", "mirror"], "no body"),
        (&["worker", "absent"], "skillId"),
        (&["worker", "greet", "--task-id", "absent"], "task not found"),
    ];
    for (arguments, problem) in cases {
        let ran = world.run(&[&["--json", "call"], arguments].concat()).await.exits(2);
        assert_eq!(ran.json()["kind"], "usage");
        assert!(ran.stdout.contains(problem), "no {problem:?} in {}", ran.stdout);
    }
}

#[tokio::test]
async fn a_missing_config_says_how_to_give_one() {
    run(&mut weave(&["call", "worker", "echo"])).await.exits(2).says("--config FILE").says("WEAVE_CONFIG");
    run(weave(&["call", "worker", "echo"]).env("WEAVE_CONFIG", "")).await.exits(2).says("needs a config");
}

#[tokio::test]
async fn a_denial_by_the_callee_exits_3_with_its_audited_decision() {
    let world = World::new().await;
    let error = world.run(&["call", "worker", "guarded", "--json"]).await.exits(3).json();
    assert_eq!((&error["kind"], &error["denied_by"]), (&json!("denied"), &json!("callee")));
    assert!(error["message"].as_str().unwrap().contains("not for you"));
    assert!(world.audit_log("worker").contains(error["decision_id"].as_str().unwrap()));

    let ran = world.run(&["call", "worker", "guarded"]).await.exits(3).says("not for you").says("decision: ");
    assert_eq!(ran.stdout, "");
}

#[tokio::test]
async fn our_own_policy_denies_before_the_peer_is_dialed() {
    let mut world = World::new().await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    world.planner["peers"]["worker"]["address"] = listener.local_addr().unwrap().to_string().into();
    let ran =
        world.run(&["call", "worker", "mirror", "--data", r#"{"secret": "x"}"#, "--json"]).await.exits(3);
    assert_eq!(ran.json()["denied_by"], "caller");
    assert!(world.audit_log("planner").contains(ran.json()["decision_id"].as_str().unwrap()));
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn a_peer_that_is_not_listening_exits_4() {
    let mut world = World::new().await;
    // Bound but not listening: connections are refused, and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    world.planner["peers"]["worker"]["address"] = address.clone().into();
    world.run(&["call", "worker", "mirror"]).await.exits(4).says(&address).says("hint: ");
}

#[tokio::test]
async fn another_identity_at_the_address_exits_4() {
    let mut world = World::new().await;
    world.planner["peers"]["worker"]["spiffe_id"] = "spiffe://example.org/agent/other".into();
    let ran = world.run(&["call", "worker", "mirror", "--json"]).await.exits(4);
    assert_eq!(ran.json()["kind"], "untrusted");
    assert!(ran.stdout.contains(world.worker.id().as_str()), "{}", ran.stdout);
}

#[tokio::test]
async fn a_certificate_from_another_ca_exits_4() {
    let mut world = World::new().await;
    let other_ca = DevCa::new(world.ca.trust_domain().clone()).unwrap();
    let forged = config(&other_ca, &world.dir.path().join("other"), PLANNER);
    for key in ["certificate_path", "private_key_path"] {
        world.planner["identity"][key] = forged["identity"][key].clone();
    }
    world.run(&["call", "worker", "mirror"]).await.exits(4).says("refused the handshake");
}

#[tokio::test]
async fn the_timeout_bounds_the_wait_for_an_identity() {
    let mut world = World::new().await;
    let endpoint = format!("unix://{}/absent.sock", world.dir.path().display());
    world.planner["identity"] = json!({"spiffe_endpoint": endpoint});
    let ran = world.run(&["call", "worker", "mirror", "--timeout", "0.2", "--json"]).await.exits(4);
    assert_eq!(ran.json()["kind"], "no_identity");
}

#[tokio::test]
async fn a_timeout_exits_4_and_names_the_task() {
    let error =
        World::new().await.run(&["call", "worker", "hang", "--timeout", "5", "--json"]).await.exits(4).json();
    assert_eq!(error["kind"], "timed_out");
    assert!(error["task_id"].is_string(), "{error}");
}
