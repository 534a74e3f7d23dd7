use std::{
    error::Error as _,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use weave::{
    a2a::{SendMessage, TaskState},
    prelude::*,
};

use crate::fixture::{Site, echo, id, own_case, this_test_again};

const PATIENCE: Duration = Duration::from_secs(60);

fn agent(site: &Site, name: &str) -> Agent {
    Agent::from_file(site.write(&format!("{name}.json"), site.settings(name).to_string())).unwrap()
}

fn draft() -> Capability {
    Capability::new("draft", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, String>("editor", "revise", &text).timeout(PATIENCE).await?)
    })
}

/// A durable capability that says when it has begun, and ends when it is let.
struct Revising {
    begun: Semaphore,
    may_end: Semaphore,
}

impl Revising {
    fn new() -> Arc<Self> {
        Arc::new(Self { begun: Semaphore::new(0), may_end: Semaphore::new(0) })
    }

    fn capability(self: &Arc<Self>) -> Capability {
        let state = self.clone();
        Capability::new("revise", move |_, text: String| {
            let state = state.clone();
            async move {
                state.begun.add_permits(1);
                state.may_end.acquire().await?.forget();
                Ok(text.to_uppercase())
            }
        })
        .durable()
    }

    async fn has_begun(&self) {
        timeout(PATIENCE, self.begun.acquire()).await.unwrap().unwrap().forget();
    }
}

#[tokio::test]
async fn members_from_files_share_a_port_and_keep_their_own_audit_logs() {
    let (site, revising) = (Site::new(), Revising::new());
    revising.may_end.add_permits(2);
    let mesh = Mesh::new()
        .member(agent(&site, "writer").capability(draft()))
        .member(agent(&site, "editor").capability(revising.capability()))
        .listen("127.0.0.1:0".parse().unwrap());
    let mesh = mesh.start().await.unwrap();

    let mut settings = site.settings("reader");
    let port = json!({"address": mesh.member("writer").unwrap().local_addr()});
    settings["peers"] = json!({"writer": port, "editor": port});
    let reader = Config::from_value(settings).unwrap().outbound().await.unwrap();
    assert_eq!(reader.call::<_, String>("writer", "draft", "one").await.unwrap(), "ONE");
    assert_eq!(reader.call::<_, String>("editor", "revise", "two").await.unwrap(), "TWO");
    mesh.stop().await;

    let calls_in = |log: &str, caller: &str| {
        let is_callers = |record: &&Value| record["caller_id"] == json!(id(caller));
        site.audit_records(&format!("{log}/audit.jsonl")).iter().filter(is_callers).count()
    };
    assert_eq!([calls_in("writer", "reader"), calls_in("writer", "writer")], [1, 1]);
    assert_eq!([calls_in("editor", "reader"), calls_in("editor", "writer")], [1, 1]);
}

#[tokio::test]
async fn an_error_names_the_member_and_leaves_no_store_locked() {
    let site = Site::new();
    let twice = Mesh::new().member(agent(&site, "writer")).internal(agent(&site, "writer"));
    assert!(twice.start().await.unwrap_err().to_string().starts_with("two members are named \"writer\""));

    let editor = agent(&site, "editor").identity_provider(site.provider("impostor"));
    let error = Mesh::new().member(agent(&site, "writer")).internal(editor).start().await.unwrap_err();
    assert_eq!(error.to_string(), "the member \"editor\" cannot be set up");
    assert!(error.source().unwrap().to_string().contains("impostor"));

    let mesh = Mesh::new().member(agent(&site, "writer").capability(echo())).start().await.unwrap();
    assert_eq!(mesh.member("writer").unwrap().call::<_, String>("writer", "echo", "hi").await.unwrap(), "hi");
}

#[tokio::test]
async fn a_stop_does_not_hand_over_a_durable_task_that_another_member_waits_for() {
    let (site, revising) = (Site::new(), Revising::new());
    let mesh = Mesh::new()
        .member(agent(&site, "worker").capability(draft()))
        .internal(agent(&site, "editor").capability(revising.capability()));
    let mesh = mesh.start().await.unwrap();
    let reader = site.client("reader", mesh.member("worker").unwrap()).await;

    let stop_midway = async {
        revising.has_begun().await;
        tokio::join!(mesh.stop(), async {
            // Longer than a drain waits before it hands work over.
            sleep(Duration::from_millis(1500)).await;
            revising.may_end.add_permits(1);
        });
    };
    let (text, ()) =
        tokio::join!(async { reader.call::<_, String>("worker", "draft", "a").await }, stop_midway);
    assert_eq!(text.unwrap(), "A");
}

#[tokio::test]
async fn a_durable_call_between_members_goes_on_after_a_restart() {
    let (site, revising) = (Site::new(), Revising::new());
    let start = async |editor: &Arc<Revising>| {
        let mesh = Mesh::new()
            .member(agent(&site, "worker").capability(draft().durable()))
            .internal(agent(&site, "editor").capability(editor.capability()));
        let mesh = mesh.start().await.unwrap();
        let client = site.client("reader", mesh.member("worker").unwrap()).await.client("worker").unwrap();
        (mesh, client)
    };
    let (mesh, client) = start(&revising).await;
    let send = SendMessage::from(Message::user("a")).returning_immediately();
    let task = client.send_message(send).await.unwrap().into_task().unwrap();
    revising.has_begun().await;
    mesh.stop().await;
    drop((mesh, client));

    revising.may_end.add_permits(1);
    let (_mesh, client) = start(&revising).await;
    let ended = async {
        loop {
            match client.get_task(task.id.clone()).await.unwrap() {
                task if task.status.state.is_terminal() => return task,
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    let task = timeout(PATIENCE, ended).await.unwrap();
    assert_eq!((task.status.state, task.output()), (TaskState::Completed, json!("A")));
}

#[tokio::test]
async fn a_running_mesh_stops_every_member_on_sigterm() {
    if own_case().is_some() {
        let site = Site::new();
        let mesh = Mesh::new().member(agent(&site, "writer")).internal(agent(&site, "editor"));
        return timeout(PATIENCE, mesh.run()).await.unwrap().unwrap();
    }
    let mut process = this_test_again("run");
    let process = process.env("WEAVE_OBSERVABILITY__LOGGING__OUTPUT", "stderr");
    let mut process = process.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stopped = Vec::new();
    for line in BufReader::new(process.stderr.take().unwrap()).lines() {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if event["message"] == "listening" {
            let terminate = format!("kill -TERM {}", process.id());
            assert!(Command::new("sh").args(["-c", &terminate]).status().unwrap().success());
        } else if event["message"] == "stopped" {
            stopped.push(event["spiffe_id"].clone());
        }
    }
    assert!(process.wait().unwrap().success());
    assert_eq!(stopped, [json!(id("writer")), json!(id("editor"))]);
}
