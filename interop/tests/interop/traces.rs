//! Spans as an OTLP receiver gets them.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weave::{
    Agent, Config, Mesh,
    a2a::TraceContext,
    agent::{Capability, Context, Outbound, RunningAgent},
    telemetry::otlp::{self, FinishedSpan, OtlpProtocol, OtlpSettings},
};

use crate::harness::{Collector, Domain, Process, Span, id, in_time};

fn peer(name: &str, address: SocketAddr) -> Value {
    json!({name: {"spiffe_id": id(name).as_str(), "address": address}})
}

fn sections(tracing: Value, peers: Value) -> Value {
    json!({"server": {"host": "127.0.0.1", "port": 0}, "peers": peers, "observability": {"tracing": tracing}})
}

fn echo() -> Capability {
    Capability::new("echo", |_, text: String| async { Ok(text) })
}

async fn echoing(domain: &Domain, name: &str, tracing: Value) -> RunningAgent {
    let config = domain.config(name, sections(tracing, json!({})));
    Agent::from_file(config).unwrap().capability(echo()).start().await.unwrap()
}

async fn caller(domain: &Domain, name: &str, sections: Value) -> Outbound {
    Config::from_file(domain.config(name, sections)).unwrap().outbound().await.unwrap()
}

/// Each is the child of the one before it.
async fn descent(collector: &Collector, path: &[(&str, &str)]) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for (service, name) in path {
        let span = collector.span(service, name).await;
        if let Some(parent) = spans.last() {
            assert_eq!((&span.trace, &span.parent), (&parent.trace, &parent.id), "{service} {name}");
        }
        spans.push(span);
    }
    spans
}

#[tokio::test]
#[ignore = "needs the reference agent's binary; run by cargo xtask interop"]
async fn a_receiver_sees_one_trace_across_three_agent_processes() {
    let (domain, collector) = (Domain::new(), Collector::start().await);
    let (mut peers, mut processes) = (json!({}), Vec::new());
    for (name, protocol) in [("back", "grpc"), ("middle", "http"), ("front", "grpc")] {
        let tracing = json!({"endpoint": collector.url(), "protocol": protocol});
        let server = domain.reference_agent_as(name, sections(tracing, peers)).await;
        peers = peer(name, server.address);
        processes.push(server);
    }
    let alice = caller(&domain, "alice", sections(json!({"endpoint": collector.url()}), peers)).await;
    let add = json!({"target": "back", "capability": "add", "input": {"a": 40_004, "b": 2}});
    let relay = json!({"target": "middle", "capability": "relay", "input": add});
    assert_eq!(alice.call::<_, Value>("front", "relay", &relay).await.unwrap(), json!({"sum": 40_006}));

    let path = [
        ("alice", "call_relay"),
        ("front", "handle_relay"),
        ("front", "task_relay"),
        ("front", "call_relay"),
        ("middle", "handle_relay"),
        ("middle", "task_relay"),
        ("middle", "call_add"),
        ("back", "handle_add"),
        ("back", "task_add"),
    ];
    let spans = descent(&collector, &path).await;
    assert_eq!(spans[0].parent, "");
    for ((service, name), span) in path.into_iter().zip(&spans) {
        let (kind, decision) = match name.split_once('_').unwrap().0 {
            "call" => (SpanKind::Client, Some("authz_check_outbound")),
            "handle" => (SpanKind::Server, Some("authz_check_inbound")),
            _ => (SpanKind::Internal, None),
        };
        assert_eq!((span.kind, &*span.attributes["agent.name"], span.is_error), (kind, service, false));
        assert_eq!(span.protocol, if service == "middle" { "http" } else { "grpc" });
        assert!(span.duration > Duration::ZERO);
        if let Some(decision) = decision {
            let decided = descent(&collector, &[(service, name), (service, decision)]).await;
            assert_eq!(decided[1].attributes["authz.decision"], "allow");
        }
    }
    let [call, request, task] = &spans[6..] else { unreachable!() };
    assert_eq!(call.attributes["agent.target.spiffe_id"], id("back").as_str());
    assert_eq!(request.attributes["agent.caller.spiffe_id"], id("middle").as_str());
    assert_eq!(request.attributes["agent.capability"], "add");
    assert_eq!(call.attributes["a2a.task.id"], task.attributes["a2a.task.id"]);

    let all = collector.spans();
    assert_eq!(all.iter().map(|span| &span.trace).collect::<BTreeSet<_>>().len(), 1, "{all:#?}");
    assert!(all.iter().flat_map(|span| span.attributes.values()).all(|value| !value.contains(r#""a":"#)));
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn the_sidecar_exports_its_part_of_a_trace_through_a_python_agent() {
    let (domain, collector) = (Domain::new(), Collector::start().await);
    let tracing = json!({"endpoint": collector.url()});
    let identify = Capability::new("identify", |_, _: String| async { Ok("you") });
    let directory =
        Agent::from_file(domain.config("directory", sections(tracing.clone(), json!({})))).unwrap();
    let directory = directory.capability(identify).start().await.unwrap();
    let mut python = Process::start(Process::python("graph/agent.py").env("LANGSMITH_TRACING", "false"));
    let mut settings = sections(tracing, peer("directory", directory.local_addr()));
    settings["sidecar"] = json!({"upstream": python.report().await["url"], "egress": "127.0.0.1:0"});
    let config = domain.config("graph", settings);
    let mut sidecar = Process::start(Process::binary("weave").arg("--config").arg(config).arg("sidecar"));
    let address = sidecar.wait_for(|line| line.strip_prefix("listening on https://")?.parse().ok()).await;
    let egress = sidecar.wait_for(|line| line.strip_prefix("calls go out through ").map(str::to_owned)).await;
    python.ask(json!({"peer_url": format!("{egress}/directory")})).await;
    python.ask(json!({"release": true})).await;

    let alice = caller(&domain, "alice", json!({"peers": peer("graph", address)})).await;
    assert_eq!(alice.call::<_, String>("graph", "consult", "go").await.unwrap(), "asking;you");
    let path = [
        ("graph", "handle_consult"),
        ("graph", "task_consult"),
        ("graph", "call_identify"),
        ("directory", "handle_identify"),
    ];
    descent(&collector, &path).await;
}

#[tokio::test]
async fn members_of_a_mesh_export_under_their_own_names() {
    let (domain, collector) = (Domain::new(), Collector::start().await);
    let member = |name: &str, service: &str| {
        let tracing = json!({"endpoint": collector.url(), "service_name": service});
        Agent::from_file(domain.config(name, sections(tracing, json!({})))).unwrap()
    };
    let ask = Capability::new("ask", |ctx: Context, text: String| async move {
        Ok(ctx.call::<_, String>("inner", "echo", &text).await?)
    });
    let mesh = Mesh::new().member(member("outer", "shop").capability(ask));
    let mesh = mesh.member(member("inner", "stock").capability(echo())).start().await.unwrap();
    mesh.member("inner").unwrap().call::<_, String>("outer", "ask", "hi").await.unwrap();
    mesh.stop().await;
    let path = [
        ("stock", "call_ask"),
        ("shop", "handle_ask"),
        ("shop", "task_ask"),
        ("shop", "call_echo"),
        ("stock", "handle_echo"),
    ];
    descent(&collector, &path).await;
}

#[tokio::test]
async fn a_stop_sends_what_is_left_over_tls_and_a_callers_text_names_no_span() {
    for protocol in ["grpc", "http"] {
        let (domain, (collector, pem)) = (Domain::new(), Collector::with_tls().await);
        let ca = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ca, pem).unwrap();
        let endpoint = format!("https://localhost:{}", collector.address.port());
        let tracing = json!({"endpoint": endpoint, "protocol": protocol, "ca_cert_path": ca.path()});
        let agent = echoing(&domain, "worker", tracing).await;
        let outcast = caller(&domain, "outcast", json!({"peers": peer("worker", agent.local_addr())})).await;
        outcast.call::<_, String>("worker", "made-up", "hi").await.unwrap_err();
        agent.stop().await;

        let [decision, request] = collector.spans().try_into().unwrap();
        assert_eq!((&*decision.name, decision.is_error), ("authz_check_inbound", false));
        assert_eq!(decision.attributes["authz.reason"], "outcasts stay out");
        assert_eq!(
            (&*request.name, request.is_error, request.protocol),
            ("handle_SendMessage", true, protocol)
        );
        assert_eq!(request.attributes["authz.decision_id"], decision.attributes["authz.decision_id"]);
        assert!(!format!("{decision:?}{request:?}").contains("made-up"));
    }
}

#[tokio::test]
async fn a_sample_rate_keeps_whole_traces_and_a_caller_cannot_raise_it() {
    let (domain, collector) = (Domain::new(), Collector::start().await);
    let agent = echoing(&domain, "worker", json!({"endpoint": collector.url(), "sample_rate": 0.5})).await;
    let alice = caller(&domain, "alice", json!({"peers": peer("worker", agent.local_addr())})).await;
    let trace = |digit: char| format!("{}{digit}{}", "1".repeat(18), "0".repeat(13));
    for (digit, flags) in [('7', "01"), ('8', "01"), ('1', "00")] {
        let parent = TraceContext::parse(&format!("00-{}-00f067aa0ba902b7-{flags}", trace(digit))).unwrap();
        let client = alice.client("worker").unwrap().with_trace(parent);
        client.send_message(weave::a2a::Message::user("hi").with_skill("echo")).await.unwrap();
    }
    agent.stop().await;
    let seen: Vec<_> = collector.spans().into_iter().map(|span| (span.trace, span.name)).collect();
    assert_eq!(
        seen,
        ["authz_check_inbound", "task_echo", "handle_echo"].map(|name| (trace('7'), name.to_owned()))
    );
}

#[tokio::test]
async fn calls_are_answered_and_the_agent_stops_while_its_collector_says_nothing() {
    let (domain, mute) = (Domain::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let endpoint = format!("http://{}", mute.local_addr().unwrap());
    let agent = echoing(&domain, "worker", json!({"endpoint": endpoint, "queue_size": 4})).await;
    let alice = caller(&domain, "alice", json!({"peers": peer("worker", agent.local_addr())})).await;
    let call = async || assert_eq!(alice.call::<_, String>("worker", "echo", "hi").await.unwrap(), "hi");
    call().await;
    let _held = in_time(mute.accept()).await.unwrap();
    for _ in 0..30 {
        call().await;
    }
    in_time(agent.stop()).await;
}

#[tokio::test]
async fn the_queue_counts_what_it_drops_and_bounds_each_text() {
    let collector = Collector::start().await;
    let settings = OtlpSettings::new("service", OtlpProtocol::Http, &collector.url()).unwrap();
    let (queue, exporter) = settings.queue_size(2).open().unwrap();
    let unruly = format!("<b>\n{}", "é".repeat(1000));
    for span in 1..=5 {
        let span = FinishedSpan::new(&unruly, otlp::SpanKind::Internal, [1; 16], [span; 8]);
        queue.offer(|| span.attribute("text", &unruly));
    }
    exporter.run(async {}).await;
    let [first, _] = collector.spans().try_into().unwrap();
    assert_eq!(queue.dropped(), 3);
    assert_eq!(first.name, format!("_b{}", "_".repeat(94)));
    assert_eq!(first.attributes["text"], format!("<b>\u{fffd}{}", "é".repeat(252)));
}
