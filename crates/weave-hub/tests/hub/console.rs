//! The console's server, spoken to as a browser would. The page itself is tested in `interop/`.

mod tasks;

use std::{collections::HashSet, net::SocketAddr};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    task::JoinHandle,
};
use weave_agent::{Approval, CallError, Capability, Context, RunningAgent};
use weave_hub::{Console, ConsoleError};

use crate::fleet::{Fleet, PATIENCE, Party, id, settings, until};

const ROUTES: [&str; 16] = [
    "session",
    "changes",
    "agents",
    "standing",
    "set-standing",
    "edges",
    "runs",
    "run",
    "decisions",
    "approvals",
    "decide",
    "tasks",
    "task",
    "task-payloads",
    "cancel-task",
    "rerun-task",
];

/// A running console, which stops when this is dropped.
struct Desk {
    address: SocketAddr,
    token: String,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Desk {
    async fn open(party: &Party) -> Self {
        let console = Console::bind("127.0.0.1:0".parse().unwrap(), party.outbound(), "hub").await.unwrap();
        let address = console.local_addr();
        let token = console.url().strip_prefix(&format!("http://{address}/#token=")).unwrap().to_owned();
        assert!(!format!("{console:?}").contains(&token));
        let (stop, stopped) = oneshot::channel();
        let serving = tokio::spawn(console.serve(async { stopped.await.unwrap_or_default() }));
        Self { address, token, stop, serving }
    }

    /// Sends what the page would, but for `changes`: each replaces a header, or if empty leaves it out.
    async fn send(&self, request: &str, changes: &[(&str, &str)], body: &str) -> Reply {
        let (host, bearer) = (self.address.to_string(), format!("Bearer {}", self.token));
        let (origin, length) = (format!("http://{host}"), body.len().to_string());
        let usual = [
            ("host", host.as_str()),
            ("origin", origin.as_str()),
            ("sec-fetch-site", "same-origin"),
            ("authorization", bearer.as_str()),
            ("content-type", "application/json"),
            ("content-length", length.as_str()),
            ("connection", "close"),
        ];
        let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let given = kept.chain(changes).filter(|(_, value)| !value.is_empty());
        let headers: String = given.map(|(name, value)| format!("{name}: {value}\r\n")).collect();

        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n{body}").as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        // A refusal that leaves the body unread may end in a reset.
        tokio::time::timeout(PATIENCE, stream.read_to_end(&mut reply)).await.unwrap().ok();
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    async fn ask(&self, route: &str, body: Value) -> Result<Value, u16> {
        let reply = self.send(&format!("POST /api/{route}"), &[], &body.to_string()).await;
        let answer: Value = serde_json::from_str(&reply.body).unwrap();
        assert_eq!(answer["error"].is_string(), reply.status != 200, "{answer}");
        if reply.status == 200 { Ok(answer) } else { Err(reply.status) }
    }

    /// The first request that waits at `worker`, once there is one.
    async fn request(&self) -> Value {
        let inbox = async || self.ask("approvals", json!({"agent": id("worker")})).await.unwrap();
        until(async || inbox().await["requests"][0].is_object()).await;
        inbox().await["requests"][0].take()
    }

    async fn decide(&self, request: &Value, decision: &str, feedback: &str) -> Result<Value, u16> {
        let (id_, digest) = (&request["id"], &request["digest"]);
        let verdict = json!({"agent": id("worker"), "id": id_, "digest": digest, "decision": decision, "feedback": feedback});
        self.ask("decide", verdict).await
    }
}

/// Its `deploy` asks a user to approve its input, and gives their answer.
async fn worker(fleet: &Fleet) -> RunningAgent {
    let deploy = Capability::new("deploy", |ctx: Context, action: Value| async move {
        let answer = ctx.approval(Approval::of(&action).approvers("spiffe://example.org/user/*")).await?;
        Ok(
            json!({"decision": answer.decision(), "approver": answer.approver(), "feedback": answer.feedback()}),
        )
    });
    let party = fleet.party("worker");
    party.start(party.builder().capability(deploy)).await
}

/// Begins a `deploy`, and gives what waits for its output.
async fn deploy(fleet: &Fleet, action: Value) -> impl Future<Output = Value> + use<> {
    let outbound = fleet.party("planner").outbound();
    let waiting = outbound.call::<_, Value>("worker", "deploy", &action).await.unwrap_err();
    let CallError::Waiting(task) = waiting else { panic!("{waiting}") };
    async move {
        let client = outbound.client("worker").unwrap();
        let read = async || json!(client.get_task(task.id.clone()).await.unwrap());
        until(async || read().await["status"]["state"] == "TASK_STATE_COMPLETED").await;
        read().await["artifacts"][0]["parts"][0]["data"].take()
    }
}

#[tokio::test]
async fn it_listens_only_on_loopback() {
    let outbound = Fleet::new().operator().outbound();
    let error = Console::bind("0.0.0.0:0".parse().unwrap(), outbound, "hub").await.unwrap_err();
    assert!(matches!(error, ConsoleError::NotLoopback(_)), "{error}");
}

#[tokio::test]
async fn every_route_needs_this_consoles_token() {
    let operator = Fleet::new().operator();
    let (desk, other) = (Desk::open(&operator).await, Desk::open(&operator).await);
    let wrong = [format!("Bearer {}", other.token), format!("Bearer {}", &desk.token[1..]), "Bearer".into()];
    for route in ROUTES {
        for given in wrong.iter().map(String::as_str).chain([""]) {
            let reply = desk.send(&format!("POST /api/{route}"), &[("authorization", given)], "{}").await;
            assert_eq!(reply.status, 401, "{route} with {given:?}");
        }
    }
    let cookie = format!("token={}", desk.token);
    let request = format!("POST /api/session?{cookie}");
    assert_eq!(desk.send(&request, &[("authorization", ""), ("cookie", &cookie)], "{}").await.status, 401);
    assert_eq!(operator.audit.records(), [Value::Null; 0], "nothing was tried in the operator's name");

    let session = desk.ask("session", json!({})).await.unwrap();
    assert_eq!(
        session,
        json!({
            "operator": id("user/operator"),
            "hub": id("hub"),
            "idTemplate": "/agent/{name}",
            "isOperator": true,
            "user": null,
        })
    );
}

#[tokio::test]
async fn another_host_origin_or_site_is_refused_even_with_the_token() {
    let desk = Desk::open(&Fleet::new().operator()).await;
    let port = desk.address.port();
    let (rebound, local) = (format!("rebound.example:{port}"), format!("localhost:{port}"));
    let (rebound_origin, local_origin) = (format!("http://{rebound}"), format!("http://{local}"));
    let own = desk.address.to_string();
    let refused: [&[(&str, &str)]; 9] = [
        &[("host", &rebound), ("origin", &rebound_origin)],
        &[("host", &rebound), ("origin", "")],
        &[("host", "127.0.0.1:1"), ("origin", "")],
        &[("host", &own), ("host", &rebound)],
        &[("host", ""), ("origin", "")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("origin", ""), ("sec-fetch-site", "cross-site")],
        &[("origin", ""), ("sec-fetch-site", "same-site")],
    ];
    for headers in refused {
        for request in ["POST /api/session", "OPTIONS /api/session", "GET /", "GET /app.js"] {
            let reply = desk.send(request, headers, "").await;
            assert_eq!(reply.status, 403, "{request} with {headers:?}");
            assert!(!reply.head.contains("access-control-"), "{}", reply.head);
        }
    }
    let by_name = [("host", local.as_str()), ("origin", local_origin.as_str())];
    assert_eq!(desk.send("POST /api/session", &by_name, "").await.status, 200);
    let by_link = [("origin", ""), ("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    assert_eq!(desk.send("GET /", &by_link, "").await.status, 200);
    assert_eq!(desk.send("POST /api/session", &by_link, "").await.status, 403);
}

#[tokio::test]
async fn every_answer_has_a_strict_content_policy_and_none_has_the_token() {
    let desk = Desk::open(&Fleet::new().operator()).await;
    let anonymous = [("authorization", "")];
    let replies = [
        (200, desk.send("GET /", &anonymous, "").await),
        (200, desk.send("GET /app.js", &anonymous, "").await),
        (200, desk.send("POST /api/session", &[], "").await),
        (401, desk.send("GET /../Cargo.toml", &anonymous, "").await),
        (403, desk.send("GET /", &[("origin", "null")], "").await),
        (404, desk.send("GET /../Cargo.toml", &[], "").await),
        (405, desk.send("GET /api/set-standing", &[], "").await),
    ];
    for (status, Reply { status: given, head, body }) in replies {
        assert_eq!(given, status, "{head}");
        for rule in
            ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "nosniff", "no-store"]
        {
            assert!(head.contains(rule), "{rule} is not in {head}");
        }
        assert!(!head.contains("unsafe-") && !head.contains(&desk.token) && !body.contains(&desk.token));
    }
}

#[tokio::test]
async fn a_body_that_does_not_fit_is_refused() {
    let desk = Desk::open(&Fleet::new().operator()).await;
    assert_eq!(desk.ask("agents", json!({"tagz": ["search"]})).await, Err(422));
    assert_eq!(desk.ask("approvals", json!({"agent": "worker"})).await, Err(422));
    assert_eq!(desk.ask("agents", json!({"pageToken": "x".repeat(64 << 10)})).await, Err(413));
    assert_eq!(desk.send("POST /api/agents", &[], "{").await.status, 400);
    assert_eq!(desk.send("POST /api/agents", &[("content-type", "text/plain")], "{}").await.status, 415);
}

#[tokio::test]
async fn it_has_the_rights_of_its_identity_and_no_more() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    fleet.party("worker").register(&[("deploy", &[])], "one").await;
    let suspend = json!({"subject": id("worker"), "suspended": true, "reason": "leaks"});

    let guest = Desk::open(&fleet.party("user/guest")).await;
    assert_eq!(guest.ask("set-standing", suspend.clone()).await, Err(403));
    assert_eq!(guest.ask("edges", json!({})).await, Err(403));

    let operator = fleet.operator();
    let desk = Desk::open(&operator).await;
    desk.ask("set-standing", suspend).await.unwrap();
    let page = desk.ask("agents", json!({})).await.unwrap();
    assert_eq!(page["agents"][0]["standing"]["suspension"]["by"], json!(id("user/operator")), "{page}");
    desk.ask("set-standing", json!({"subject": id("user/ada"), "trust": 70})).await.unwrap();
    assert_eq!(
        desk.ask("standing", json!({"subject": id("user/ada")})).await.unwrap()["standing"]["trust"],
        70
    );
    assert_eq!(desk.ask("run", json!({"traceId": "ab".repeat(16)})).await, Err(404));

    operator.policy.deny_all();
    assert_eq!(desk.ask("agents", json!({})).await, Err(403));
}

#[tokio::test]
async fn an_answer_goes_to_the_agent_without_a_hub_and_counts_only_for_the_action_shown() {
    let fleet = Fleet::new();
    let _worker = worker(&fleet).await;
    let desk = Desk::open(&fleet.operator()).await;
    assert_eq!(desk.ask("changes", Value::Null).await, Err(502));

    let output = deploy(&fleet, json!({"replicas": 9_007_199_254_740_993_u64, "at": "eu"})).await;
    let request = desk.request().await;
    assert_eq!(request["action"], "{\n  \"at\": \"eu\",\n  \"replicas\": 9007199254740993\n}");

    let unbound = json!({"agent": id("worker"), "id": request["id"], "decision": "approved"});
    assert_eq!(desk.ask("decide", unbound).await, Err(422));
    let another = json!({"id": request["id"], "digest": "0".repeat(64)});
    assert_eq!(desk.decide(&another, "approved", "").await, Err(400));
    assert_eq!(desk.decide(&request, "expired", "").await, Err(400));
    assert_eq!(desk.decide(&request, "changes_requested", "").await, Err(400));

    desk.decide(&request, "approved", "").await.unwrap();
    assert_eq!(
        output.await,
        json!({"decision": "approved", "approver": id("user/operator"), "feedback": null})
    );
    assert_eq!(desk.decide(&request, "rejected", "").await, Err(404));
    let ended = desk.ask("approvals", json!({"agent": id("worker"), "id": request["id"]})).await.unwrap();
    let ended = &ended["requests"][0];
    assert_eq!([&ended["outcome"], &ended["action"]], [&json!("approved"), &request["action"]]);
    assert_eq!(ended["votes"][0]["caller"], json!(id("user/operator")));

    for decision in ["rejected", "changes_requested"] {
        let output = deploy(&fleet, json!({"at": "us"})).await;
        desk.decide(&desk.request().await, decision, "not on a Friday").await.unwrap();
        let told =
            json!({"decision": decision, "approver": id("user/operator"), "feedback": "not on a Friday"});
        assert_eq!(output.await, told);
    }
}

#[tokio::test]
async fn an_inbox_gives_every_request_page_by_page() {
    let fleet = Fleet::new();
    let _worker = worker(&fleet).await;
    for number in 0..110 {
        drop(deploy(&fleet, json!({"number": number})).await);
    }
    let desk = Desk::open(&fleet.operator()).await;
    let (mut actions, mut token) = (HashSet::new(), json!(""));
    loop {
        let mut page =
            desk.ask("approvals", json!({"agent": id("worker"), "pageToken": token})).await.unwrap();
        actions.extend(page["requests"].as_array().unwrap().iter().map(|one| one["action"].to_string()));
        token = page["nextPageToken"].take();
        if token == "" {
            break;
        }
    }
    assert_eq!(actions.len(), 110);
}

#[tokio::test]
async fn a_watch_is_answered_by_a_change_and_the_console_stops_when_told() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let desk = Desk::open(&fleet.operator()).await;
    let (first, worker) = (desk.ask("changes", Value::Null).await.unwrap(), fleet.party("worker"));
    let (changes, _) = tokio::join!(desk.ask("changes", first), worker.register(&[], "one"));
    assert_eq!(changes.unwrap()["agents"], true);

    desk.stop.send(()).unwrap();
    tokio::time::timeout(PATIENCE, desk.serving).await.unwrap().unwrap();
}
