use std::io;

use serde_json::json;

use crate::fixture::{HOSTILE, PLANNER, WORKER, World, run};

#[tokio::test]
async fn a_peers_text_never_steers_the_terminal() {
    let world = World::new().await;
    let (data, secret) = (json!({HOSTILE: HOSTILE}).to_string(), json!({"secret": HOSTILE}).to_string());
    let cases = [
        ["echo", "--text", HOSTILE],
        ["fail", "--text", HOSTILE],
        ["mirror", "--data", &data],
        ["mirror", "--data", &secret],
    ];
    for case in cases {
        for form in [&["call", "worker"][..], &["--json", "call", "worker"]] {
            let ran = world.run(&[form, &case].concat()).await;
            let shown = ran.stdout + &ran.stderr;
            assert!(shown.contains("[2J"), "{shown:?}");
            assert!(shown.chars().all(|c| c.is_ascii_graphic() || " \n\t".contains(c)), "{shown:?}");
        }
    }
}

#[tokio::test]
async fn escaping_keeps_newlines_and_tabs_and_json_keeps_everything() {
    let world = World::new().await;
    let text = world.run(&["call", "worker", "echo", "--text", HOSTILE]).await.exits(0).stdout;
    assert!(text.starts_with(r"a\u{1b}[2J") && text.ends_with("c\n\td\n"), "{text:?}");
    let task = world.run(&["call", "worker", "echo", "--text", HOSTILE, "--json"]).await.exits(0).json();
    assert_eq!(task["artifacts"][0]["parts"][0]["text"], HOSTILE);
}

#[tokio::test]
async fn an_audit_log_on_stdout_does_not_spoil_the_json() {
    let mut world = World::new().await;
    world.planner["authorization"]["audit"]["destination"] = "stdout".into();
    let ran = world.run(&["call", "worker", "count", "--json"]).await.exits(0).says("AUTH_CHECK");
    assert_eq!(ran.json()["status"]["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn a_closed_pipe_ends_quietly_and_does_not_turn_a_denial_into_success() {
    let world = World::new().await;
    let denied = ["authz", "check", "--caller", PLANNER, "--callee", WORKER, "--action", "guarded"];
    for (arguments, status) in [(&["call", "worker", "hang"][..], 0), (&denied, 3)] {
        let (_, writer) = io::pipe().unwrap();
        assert_eq!(run(world.command(arguments).stdout(writer)).await.exits(status).stderr, "");
    }
}
