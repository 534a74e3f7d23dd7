//! Metrics and probes of configured agents.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep},
};
use weave::{
    DiagnosisStatus, SetupError,
    a2a::async_trait,
    agent::{LocalListener, Proxy},
    authz::{Authorizer, PolicyInput, Verdict},
    identity::Credentials,
    prelude::*,
    telemetry::metrics::MetricsListener,
};

use crate::fixture::{HOUR, Site, echo, id};

const PATIENCE: Duration = Duration::from_secs(60);

/// Where metrics are served.
#[derive(Clone, Copy)]
struct Port(SocketAddr);

struct Page(String);

impl Port {
    /// A port that is bound and does not listen: nobody else is given it, and a listener can still take it.
    fn reserve() -> (Self, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        (Self(socket.local_addr().unwrap()), socket)
    }

    fn agent(self, mut settings: Value) -> Agent {
        settings["observability"]["metrics"]["port"] = self.0.port().into();
        Agent::from_value(settings).unwrap()
    }

    async fn get(self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.0).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    async fn until(self, path: &str, is_wanted: impl Fn(&str) -> bool) -> (u16, String) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (status, body) = self.get(path).await;
            if is_wanted(&body) {
                return (status, body);
            }
            assert!(Instant::now() < deadline, "{path} stayed at:\n{body}");
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn readiness_becomes(self, body: &str) -> u16 {
        self.until("/health/ready", |found| found == body).await.0
    }

    /// Waits until each of `sums` holds, as events come a moment after their answers.
    async fn shows(self, sums: &[(&str, u64)]) -> Page {
        let holds = |body: &str| sums.iter().all(|(query, sum)| Page(body.into()).sum(query) == Some(*sum));
        Page(self.until("/metrics", holds).await.1)
    }
}

impl Page {
    /// The sum of the series that match `name label=value ...`, if any do.
    fn sum(&self, query: &str) -> Option<u64> {
        let mut words = query.split(' ');
        let start = format!("weave_{}{{", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| label.replacen('=', "=\"", 1) + "\"").collect();
        (self.0.lines())
            .filter(|line| line.starts_with(&start) && labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .reduce(|a, b| a + b)
    }
}

/// Refuses callers named `stranger-*`.
#[derive(Default)]
struct Doorman {
    is_down: AtomicBool,
    is_stuck: AtomicBool,
    checks: AtomicUsize,
}

#[async_trait]
impl Authorizer for Doorman {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        let is_stranger = json!(input)["caller_spiffe_id"].as_str().unwrap().contains("stranger");
        if is_stranger { Verdict::denied() } else { Verdict::allow() }
    }

    async fn health(&self) -> Result<(), String> {
        self.checks.fetch_add(1, Relaxed);
        if self.is_stuck.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        if self.is_down.load(Relaxed) { Err("cannot reach opa.internal".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn requests_decisions_tasks_and_connections_are_counted_with_no_user_code() {
    let (site, (port, _held)) = (Site::new(), Port::reserve());
    let fail = Capability::new("fail", |_, _: String| async { Ok("x".parse::<u8>()?) });
    let worker = port.agent(site.settings("worker")).authorizer(Arc::new(Doorman::default()));
    let worker = worker.capabilities(vec![echo(), fail]).start().await.unwrap();
    let (alice, stranger) = (site.client("alice", &worker).await, site.client("stranger", &worker).await);
    for _ in 0..3 {
        alice.call::<_, String>("worker", "echo", "a payload").await.unwrap();
    }
    alice.call::<_, u8>("worker", "fail", "").await.unwrap_err();
    stranger.call::<_, String>("worker", "echo", "").await.unwrap_err();

    let page = port
        .shows(&[
            ("requests_total agent_name=worker capability=echo status=ok", 3),
            ("requests_total capability=echo status=denied", 1),
            ("request_duration_seconds_count capability=echo status=ok", 3),
            ("requests_in_flight", 0),
            ("errors_total error_type=PERMISSION_DENIED", 1),
            ("errors_total error_type=TASK_FAILED capability=fail", 1),
            (&format!("auth_decisions_total peer_id={} capability=echo decision=allow", id("alice")), 3),
            (&format!("auth_decisions_total peer_id={} decision=deny", id("stranger")), 1),
            ("auth_check_duration_seconds_count capability=echo", 4),
            ("authz_denied_total direction=inbound", 1),
            ("tasks_started_total", 4),
            ("tasks_total capability=echo state=completed", 3),
            ("task_duration_seconds_count capability=fail state=failed", 1),
            ("tasks_running", 0),
            (&format!("active_connections direction=inbound peer_id={}", id("alice")), 1),
            ("audit_write_failures_total", 0),
            ("log_records_dropped_total", 0),
        ])
        .await;
    assert!(page.sum("audit_records_total").unwrap() >= 5);
    assert!(!page.0.contains("a payload"));

    drop((alice, stranger));
    port.shows(&[("active_connections", 0)]).await;
}

#[tokio::test]
async fn names_that_callers_choose_do_not_grow_the_page_or_crowd_out_those_allowed() {
    let (site, (port, _held)) = (Site::new(), Port::reserve());
    let mut settings = site.settings("worker");
    settings["observability"] = json!({"metrics": {"max_peers": 4}});
    let worker = port.agent(settings).authorizer(Arc::new(Doorman::default())).capability(echo());
    let worker = worker.start().await.unwrap();
    for number in 0..6 {
        let stranger = site.client(&format!("stranger-{number}"), &worker).await;
        stranger.call::<_, String>("worker", &format!("made_up_{number}"), "").await.unwrap_err();
    }
    let alice = site.client("alice", &worker).await;
    alice.call::<_, String>("worker", "made_up\"} 1\nforged 1", "").await.unwrap_err();
    alice.call::<_, String>("worker", "echo", "").await.unwrap();

    let Page(text) = port
        .shows(&[
            ("auth_decisions_total capability=(unknown) decision=deny", 6),
            ("auth_decisions_total peer_id=(other)", 4),
            (&format!("auth_decisions_total peer_id={} capability=echo", id("alice")), 1),
        ])
        .await;
    assert!(!text.contains("made_up") && !text.contains("forged") && !text.contains("stranger-2"), "{text}");
}

#[tokio::test]
async fn calls_and_their_circuit_are_shown() {
    let (site, (port, _held), (nobody, _closed)) = (Site::new(), Port::reserve(), Port::reserve());
    let callee =
        Agent::from_value(site.settings("callee")).unwrap().capability(echo()).start().await.unwrap();
    let mut settings = site.settings("worker");
    settings["peers"] = json!({"callee": {"address": callee.local_addr()}, "gone": {"address": nobody.0}});
    settings["transport"] = json!({
        "retry": {"max_attempts": 1},
        "circuit_breaker": {"failure_threshold": 1, "recovery_timeout_seconds": 3600},
    });
    let worker = port.agent(settings).start().await.unwrap();
    worker.call::<_, String>("callee", "echo", "").await.unwrap();
    worker.call::<_, String>("gone", "echo", "").await.unwrap_err();

    let (callee, gone) = (id("callee"), id("gone"));
    port.shows(&[
        (&format!("calls_total peer_id={callee} capability=echo status=ok"), 1),
        (&format!("call_duration_seconds_count peer_id={callee} capability=echo"), 1),
        (&format!("calls_total peer_id={gone} status=error"), 1),
        (&format!("auth_decisions_total direction=outbound peer_id={callee} capability=echo"), 1),
        (&format!("active_connections direction=outbound peer_id={callee}"), 1),
        (&format!("circuit_breaker_state peer_id={callee}"), 0),
        (&format!("circuit_breaker_state peer_id={gone}"), 1),
        ("circuit_breakers_tripped", 1),
    ])
    .await;
}

#[tokio::test]
async fn the_svid_is_followed_and_its_loss_ends_readiness() {
    let (site, (port, _held)) = (Site::new(), Port::reserve());
    let provider = site.provider("worker");
    let _worker =
        port.agent(site.settings("worker")).identity_provider(provider.clone()).start().await.unwrap();
    assert_eq!(port.readiness_becomes("ready\n").await, 200);

    provider.set(site.ca.credentials(&id("worker"), 10 * HOUR).unwrap());
    let page = port.shows(&[("svid_rotation_total", 1), ("svid_rotation_errors_total", 0)]).await;
    assert_eq!(page.sum("svid_ttl_seconds").unwrap().div_ceil(3600), 10);

    provider.set(Credentials::withdrawn("its entry was deleted", site.ca.bundles()));
    port.shows(&[("svid_ttl_seconds", 0), ("svid_rotation_errors_total", 1)]).await;
    assert_eq!(port.readiness_becomes("not ready\nworker: identity\n").await, 503);
    assert_eq!(port.get("/health/live").await.0, 200);
}

#[tokio::test]
async fn a_component_that_is_down_or_silent_ends_readiness_and_probes_do_not_load_it() {
    let (site, (port, _held), doorman) = (Site::new(), Port::reserve(), Arc::new(Doorman::default()));
    let _worker = port.agent(site.settings("worker")).authorizer(doorman.clone()).start().await.unwrap();
    let began = Instant::now();
    for _ in 0..50 {
        port.readiness_becomes("ready\n").await;
    }
    assert!(doorman.checks.load(Relaxed) as u64 <= began.elapsed().as_secs() + 1);

    doorman.is_down.store(true, Relaxed);
    assert_eq!(port.readiness_becomes("not ready\nworker: authorization\n").await, 503);
    doorman.is_stuck.store(true, Relaxed);
    assert_eq!(port.readiness_becomes("not ready\nworker: no answer from a component\n").await, 503);
}

#[tokio::test]
async fn a_draining_agent_is_live_and_not_ready_and_a_stopped_one_frees_its_port() {
    let (site, (port, _held), may_end) = (Site::new(), Port::reserve(), Arc::new(Semaphore::new(0)));
    let gate = may_end.clone();
    let wait = Capability::new("wait", move |_, _: String| {
        let gate = gate.clone();
        async move { Ok(gate.acquire().await.map(drop)?) }
    });
    let worker = port.agent(site.settings("worker")).capability(wait).start().await.unwrap();
    let alice = site.client("alice", &worker).await;
    let stop_midway = async {
        port.shows(&[("tasks_running", 1), ("requests_in_flight", 1)]).await;
        tokio::join!(worker.stop(), async {
            assert_eq!(port.readiness_becomes("not ready\nworker: draining\n").await, 503);
            assert_eq!(port.get("/health/live").await.0, 200);
            port.shows(&[("tasks_running", 1)]).await;
            may_end.add_permits(1);
        });
    };
    tokio::join!(async { alice.call::<_, ()>("worker", "wait", "").await.unwrap() }, stop_midway);
    MetricsListener::bind(port.0).await.unwrap();
}

#[tokio::test]
async fn members_of_a_mesh_share_a_port() {
    let (site, (port, _held)) = (Site::new(), Port::reserve());
    let mesh = Mesh::new()
        .member(port.agent(site.settings("writer")))
        .internal(port.agent(site.settings("editor")).capability(echo()));
    let mesh = mesh.start().await.unwrap();
    mesh.member("writer").unwrap().call::<_, String>("editor", "echo", "").await.unwrap();
    port.shows(&[
        ("calls_total agent_name=writer capability=echo status=ok", 1),
        ("requests_total agent_name=editor capability=echo status=ok", 1),
    ])
    .await;
    assert_eq!(port.readiness_becomes("ready\n").await, 200);
}

#[tokio::test]
async fn a_sidecar_counts_what_it_passes_on_and_is_not_ready_without_its_upstream() {
    let (site, (port, _held)) = (Site::new(), Port::reserve());
    let plain = Agent::from_value(site.settings("plain")).unwrap().capability(echo()).start().await.unwrap();
    let mut settings = site.settings("proxy");
    settings["peers"] = json!({"plain": {"address": plain.local_addr()}});
    let client = Config::from_value(settings).unwrap().outbound().await.unwrap().client("plain").unwrap();
    let listener = LocalListener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let mut settings = site.settings("worker");
    settings["sidecar"] = json!({"upstream": format!("http://{}", listener.local_addr().unwrap())});
    let upstream = Proxy::new(client).serve(listener);

    let sidecar = port.agent(settings).start().await.unwrap();
    port.readiness_becomes("ready\n").await;
    site.client("alice", &sidecar).await.call::<_, String>("worker", "echo", "hi").await.unwrap();
    port.shows(&[("requests_total capability=echo status=ok", 1), ("tasks_total state=completed", 1)]).await;
    upstream.stop().await;
    assert_eq!(port.readiness_becomes("not ready\nworker: upstream\n").await, 503);
}

#[tokio::test]
async fn a_given_listener_serves_each_name_once() {
    let (site, other_site) = (Site::new(), Site::new());
    let listener = MetricsListener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let agent =
        |site: &Site| Agent::from_value(site.settings("worker")).unwrap().metrics_listener(listener.clone());
    let _worker = agent(&site).start().await.unwrap();
    let error = agent(&other_site).start().await.unwrap_err();
    assert_eq!(error.to_string(), "cannot start the metrics listener");
    assert_eq!(Port(listener.local_addr()).readiness_becomes("ready\n").await, 200);
}

#[tokio::test]
async fn a_port_in_use_fails_the_start_and_the_diagnosis_under_its_key() {
    let (site, holder) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let agent = Port(holder.local_addr().unwrap()).agent(site.settings("worker"));
    let findings = agent.config().diagnose(PATIENCE).await;
    assert_eq!(
        findings.iter().find(|finding| finding.check == "metrics").unwrap().status,
        DiagnosisStatus::Failed
    );
    let Err(SetupError::Config(error)) = agent.start().await else { panic!("no error of the config") };
    assert_eq!(error.key(), Some("observability.metrics.port"));
}

#[test]
fn the_port_is_off_unless_set_and_on_loopback_unless_told() {
    let address = |observability: Value| {
        let settings = json!({"name": "a", "trust_domain": "example.org", "observability": observability});
        Config::from_value(settings).unwrap().metrics_addr().map(|address| address.to_string())
    };
    assert_eq!(address(json!({})), None);
    assert_eq!(address(json!({"metrics": {"enabled": false, "port": 1}})), None);
    assert_eq!(address(json!({"metrics": {}})).unwrap(), "127.0.0.1:9090");
    assert_eq!(address(json!({"metrics": {"host": "::", "port": 0}})).unwrap(), "[::]:0");
}
