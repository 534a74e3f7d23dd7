use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use weave::{Config, a2a::TaskId};

use crate::fixture::{WORKER, World, finish, run, weave};

#[tokio::test]
async fn data_goes_in_and_the_result_comes_out() {
    let world = World::new().await;
    for target in ["worker", WORKER] {
        let ran = world.run(&["call", target, "mirror", "--data", r#"{"a": 1}"#]).await.exits(0);
        assert_eq!(ran.json(), json!({"a": 1}));
    }
}

#[tokio::test]
async fn no_input_sends_an_empty_object() {
    assert_eq!(World::new().await.run(&["call", "worker", "mirror"]).await.exits(0).json(), json!({}));
}

#[tokio::test]
async fn a_data_file_with_a_bom_and_crlf_reads_like_a_clean_one() {
    let world = World::new().await;
    world.write("input.json", "\u{feff}{\r\n  \"name\": \"Zoë\"\r\n}\r\n");
    let ran = world.run(&["call", "worker", "mirror", "--data", "@input.json"]).await.exits(0);
    assert_eq!(ran.json(), json!({"name": "Zoë"}));
}

#[tokio::test]
async fn chunks_are_joined_with_nothing_and_progress_stays_apart() {
    let ran = World::new().await.run(&["call", "worker", "count"]).await.exits(0);
    assert_eq!((&*ran.stdout, ran.stderr.split_once("trace ").unwrap().0), ("123\n", "working: counting\n"));
}

#[tokio::test]
async fn global_flags_work_before_and_after_the_subcommand() {
    let world = World::new().await;
    let config = world.write("flag.json", world.planner.to_string());
    let (flags, call) = (["--json", "--config", config.to_str().unwrap()], ["call", "worker", "count"]);
    for arguments in [[flags, call], [call, flags]] {
        let task =
            run(weave(&arguments.concat()).env("WEAVE_CONFIG", "outranked.yaml")).await.exits(0).json();
        assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
        assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "1"}, {"text": "2"}, {"text": "3"}]));
    }
}

#[tokio::test]
async fn a_failed_or_rejected_task_exits_1() {
    let world = World::new().await;
    world.run(&["call", "worker", "fail", "--text", "no luck"]).await.exits(1).says("failed: no luck");
    let task = world.run(&["call", "worker", "reject", "--text", "no", "--json"]).await.exits(1).json();
    assert_eq!(task["status"]["state"], "TASK_STATE_REJECTED");
}

#[tokio::test]
async fn output_streams_while_the_task_runs_and_a_canceled_task_exits_1() {
    let world = World::new().await;
    let mut child = world.command(&["call", "worker", "hang"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let task = TaskId::from(lines.next_line().await.unwrap().unwrap());

    let planner = Config::from_file(world.dir.path().join("planner.json")).unwrap().outbound().await.unwrap();
    planner.client("worker").unwrap().cancel_task(task).await.unwrap();
    finish(child).await.exits(1).says("was canceled");
}

#[tokio::test]
async fn a_task_that_waits_for_input_exits_5_and_the_advised_command_continues_it() {
    let world = World::new().await;
    let asked = world.run(&["call", "worker", "greet"]).await.exits(5).says("Who is there?");
    let advice = asked.stderr.split_once("to answer: weave ").unwrap().1.replace("ANSWER", "Ada");
    let answered = world.run(&advice.split_whitespace().collect::<Vec<_>>()).await.exits(0);
    assert_eq!(answered.stdout, "Hello, Ada\n");
}

#[tokio::test]
async fn the_same_idempotency_key_gives_the_same_task() {
    let world = World::new().await;
    let mut ids = Vec::new();
    for key in ["one", "one", "two"] {
        let ran = world.run(&["call", "worker", "count", "--json", "--idempotency-key", key]).await.exits(0);
        ids.push(ran.json()["id"].clone());
    }
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0], ids[2]);
}

#[tokio::test]
async fn every_binding_gives_the_same_result() {
    let world = World::new().await;
    for binding in ["jsonrpc", "rest", "grpc", "jsonrpc-0.3"] {
        assert_eq!(
            world.run(&["call", "worker", "count", "--binding", binding]).await.exits(0).stdout,
            "123\n"
        );
    }
}
