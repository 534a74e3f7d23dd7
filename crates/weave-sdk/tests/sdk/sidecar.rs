//! The `sidecar` section, and the sidecar that it describes.

use std::time::Duration;

use serde_json::{Value, json};
use weave::{
    DiagnosisStatus,
    a2a::{ErrorKind, Message, TaskState},
    agent::{LocalListener, LocalServer, Proxy, sidecar::SidecarAgent},
    prelude::*,
};

use crate::fixture::{MINIMAL, Site, echo, inbound};

const PATIENCE: Duration = Duration::from_secs(30);

/// A plain A2A agent on loopback: a proxy to one of ours.
struct Plain {
    url: String,
    _running: (RunningAgent, LocalServer),
}

impl Plain {
    async fn start(site: &Site) -> Self {
        let hang = Capability::new("hang-on", |_, _: String| std::future::pending::<Result<()>>());
        let admin = Capability::new("admin", |_, _: String| async { Ok(()) });
        let agent =
            Agent::from_value(site.settings("worker")).unwrap().capabilities(vec![echo(), hang, admin]);
        let agent = agent.start().await.unwrap();
        let listener = LocalListener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Proxy::new(site.client("proxy", &agent).await.client("worker").unwrap()).serve(listener);
        Self { url, _running: (agent, proxy) }
    }
}

fn settings(site: &Site, sidecar: Value) -> Value {
    let mut settings = site.settings("guard");
    settings["sidecar"] = sidecar;
    settings
}

#[tokio::test]
async fn the_section_makes_an_agent_a_sidecar_with_the_declared_rules() {
    let site = Site::new();
    let plain = Plain::start(&site).await;
    let skills = json!([
        {"id": "echo", "default": true, "description": "Says it back"},
        {"id": "admin", "peers": ["spiffe://example.org/agent/root"], "audit_level": "Warning"},
        {"id": "hang-on", "timeout_seconds": 0.2},
    ]);
    let config =
        Config::from_value(settings(&site, json!({"upstream": plain.url, "skills": skills}))).unwrap();
    let known = json!(inbound(&config, crate::fixture::id("alice")))["target_agent"]["capabilities"].take();
    assert_eq!(known, json!(["echo", "admin", "hang-on"]));
    assert_eq!(config.card().skills[0].description, "Says it back");
    let sidecar = Agent::from_config(config).start().await.unwrap();
    assert_eq!(sidecar.egress_addr(), None);

    let mut alice = site.settings("alice");
    alice["peers"] = json!({"guard": {"address": sidecar.local_addr()}});
    let alice = Config::from_value(alice).unwrap().outbound().await.unwrap().client("guard").unwrap();
    assert_eq!(alice.card().await.unwrap().skills[0].description, "Says it back");
    let send =
        async |message: Message| alice.send_message(message).await.map(|reply| reply.into_task().unwrap());
    assert_eq!(send(Message::user("hi")).await.unwrap().output(), "hi");
    assert_eq!(
        send(Message::user("hi").with_skill("hang-on")).await.unwrap().status.state,
        TaskState::Failed
    );
    assert_eq!(
        send(Message::user("hi").with_skill("admin")).await.unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    let denial =
        site.audit_records("guard/audit.jsonl").into_iter().rfind(|record| record["decision"] == "deny");
    assert_eq!(denial.unwrap()["level"], "warning");
}

#[tokio::test]
async fn diagnosis_and_a_start_name_a_missing_upstream_and_a_taken_egress_port() {
    let site = Site::new();
    let plain = Plain::start(&site).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = silent.local_addr().unwrap();
    let findings = async |sidecar: Value, patience| {
        let findings = Config::from_value(settings(&site, sidecar)).unwrap().diagnose(patience).await;
        ["upstream", "egress"]
            .map(|check| findings.iter().find(|finding| finding.check == check).unwrap().clone())
    };

    let blocked = json!({"upstream": plain.url, "egress": taken});
    let [upstream, egress] = findings(blocked.clone(), PATIENCE).await;
    assert_eq!((upstream.status, egress.status), (DiagnosisStatus::Ok, DiagnosisStatus::Failed));
    let error = Agent::from_value(settings(&site, blocked)).unwrap().start().await.unwrap_err().to_string();
    assert!(error.contains("`sidecar.egress`") && error.contains(&taken.to_string()), "{error}");

    let deaf = json!({"upstream": format!("http://{taken}"), "egress": "localhost:0"});
    let [upstream, egress] = findings(deaf, Duration::from_millis(100)).await;
    assert_eq!((upstream.status, egress.status), (DiagnosisStatus::Failed, DiagnosisStatus::Ok));
    assert!(upstream.hint.unwrap().contains("`sidecar.upstream`"));
}

#[tokio::test]
async fn diagnosis_names_an_interface_that_redirects_or_is_not_a2a() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let site = Site::new();
    for (answer, cause) in [
        ("307 Temporary Redirect\r\nlocation: /a2a/", r#"at /a2a, a redirect to "/a2a/""#),
        ("404 Not Found", "HTTP 404"),
        ("401 Unauthorized", "HTTP 401"),
        ("200 OK\r\ncontent-type: text/html", "without a JSON-RPC response"),
    ] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let card =
            json!({"name": "plain", "url": format!("{url}/a2a"), "protocolVersion": "0.3.0"}).to_string();
        let serving = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (head, body) = if stream.read_u8().await.unwrap() == b'G' {
                    ("200 OK", &*card)
                } else {
                    (answer, "<p>")
                };
                let whole = format!(
                    "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                stream.write_all(whole.as_bytes()).await.unwrap();
                stream.read_to_end(&mut Vec::new()).await.ok();
            }
        });
        let findings =
            Config::from_value(settings(&site, json!({"upstream": url}))).unwrap().diagnose(PATIENCE).await;
        let upstream = findings.iter().find(|finding| finding.check == "upstream").unwrap();
        assert!(
            upstream.status == DiagnosisStatus::Failed && upstream.detail.contains(cause),
            "{upstream:?}"
        );
        serving.abort();
    }
}

#[test]
fn each_mistake_in_the_section_names_its_key() {
    let with = |keys: &str| format!("sidecar: {{upstream: 'http://127.0.0.1:9999', {keys}}}");
    let declared = "agent: {name: a, trust_domain: example.org, capabilities: [{name: a, description: a}]}\n";
    let cases = [
        ("sidecar:".into(), "sidecar.upstream", "required"),
        ("sidecar: {upstream: '127.0.0.1:9999'}".into(), "sidecar.upstream", "like http://"),
        ("sidecar: {upstream: 'http://192.0.2.1'}".into(), "sidecar.upstream", "loopback"),
        ("sidecar: {upstream: 'http://localhost:8443'}".into(), "sidecar.upstream", "`server.port`"),
        (with("egress: '0.0.0.0:9998'"), "sidecar.egress", "loopback"),
        (with("egress: 'http://127.0.0.1:9998'"), "sidecar.egress", "such as 127.0.0.1:9998"),
        (with("egress: 'localhost:9999'"), "sidecar.egress", "another port"),
        (with("require_token: true"), "sidecar.require_token", "without `sidecar.egress`"),
        (with("skills: []"), "sidecar.skills", "empty"),
        (with("skills: null"), "sidecar.skills", "empty"),
        (with("skills: [{id: a, peers: []}]"), "sidecar.skills.0.peers", "empty"),
        (with("skills: [{id: a, peers: null}]"), "sidecar.skills.0.peers", "empty"),
        (with("skills: [{id: a, peer: []}]"), "sidecar.skills.0.peer", "`sidecar.skills.0.peers`"),
        (with("skills: [{id: a}, {id: a}]"), "sidecar.skills.1", "twice"),
        (with("skills: [{id: GetTask}]"), "sidecar.skills.0", "operation"),
        (
            with("skills: [{id: a, default: true}, {id: b, default: true}]"),
            "sidecar.skills.1",
            "default already",
        ),
        (format!("{declared}{}", with("")), "agent.capabilities", "`sidecar.skills`"),
    ];
    let site = Site::new();
    for (sections, key, reason) in cases {
        let error = site.refusal(&sections);
        assert!(error.key() == Some(key) && error.to_string().contains(reason), "{sections}: {error}");
    }
    assert!(site.load(MINIMAL).unwrap().upstream().is_none());
}
