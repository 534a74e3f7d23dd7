//! Prometheus scrapes an agent's process, and `promtool` reads the same page.

use std::{
    env, fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use weave::Config;

use crate::harness::{Domain, Process, id, in_time};

const ODD_NAME: &str = r#"odd"} 1 \n {x="é"#;

fn program(name: &str) -> Command {
    let folder = env::var_os("WEAVE_TEST_PROMETHEUS").expect("it is set by cargo xtask interop");
    let mut command = Command::new(PathBuf::from(folder).join(name));
    command.env_clear();
    command
}

/// The reference agent after some calls, and the address of its metrics.
async fn busy_agent() -> (Process, SocketAddr, Domain) {
    let domain = Domain::new();
    let sections =
        json!({"server": {"host": "127.0.0.1", "port": 0}, "observability": {"metrics": {"port": 0}}});
    let mut process =
        Process::start(Process::binary("reference-agent").arg(domain.config("reference", sections)));
    let logged = |line: &str, message: &str, field: &str| {
        let record =
            serde_json::from_str::<Value>(line).ok().filter(|record| record["message"] == message)?;
        record[field].as_str()?.trim_start_matches("http://").trim_end_matches("/metrics").parse().ok()
    };
    let metrics: SocketAddr = process.wait_for(|line| logged(line, "serving metrics", "url")).await;
    let address = process.wait_for(|line| logged(line, "listening", "address")).await;

    let caller = async |name| {
        let config = domain.config(name, json!({"peers": {"reference": {"address": address}}}));
        Config::from_file(config).unwrap().outbound().await.unwrap()
    };
    let (alice, outcast, terms) = (caller("alice").await, caller("outcast").await, json!({"a": 1, "b": 2}));
    for _ in 0..3 {
        alice.call::<_, Value>("reference", "add", &terms).await.unwrap();
    }
    outcast.call::<_, Value>("reference", "add", &terms).await.unwrap_err();
    let relay = json!({"target": "reference", "capability": ODD_NAME, "input": null});
    alice.call::<_, Value>("reference", "relay", &relay).await.unwrap_err();
    (process, metrics, domain)
}

/// The first result of `query`, once there is one.
async fn ask(server: SocketAddr, query: &str) -> Value {
    in_time(async {
        loop {
            let url = format!("http://{server}");
            let output = program("promtool").args(["query", "instant", "-o", "json", &url, query]).output();
            let results = serde_json::from_slice::<Vec<Value>>(&output.unwrap().stdout).unwrap_or_default();
            match results.into_iter().next() {
                Some(result) => return result,
                None => sleep(Duration::from_millis(200)).await,
            }
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs Prometheus; run by cargo xtask interop"]
async fn prometheus_scrapes_an_agent_and_answers_queries() {
    let (_agent, metrics, _domain) = busy_agent().await;
    let folder = tempfile::tempdir().unwrap();
    let job =
        json!({"job_name": "weave", "scrape_interval": "1s", "static_configs": [{"targets": [metrics]}]});
    fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = program("prometheus");
    command.current_dir(folder.path()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut prometheus = Process::start(command.arg(format!("--web.listen-address={server}")));
    prometheus.wait_for(|line| line.contains("Server is ready").then_some(())).await;

    let value = async |query| ask(server, query).await["value"][1].as_str().unwrap().parse::<f64>().unwrap();
    ask(server, r#"up{job="weave"} == 1"#).await;
    assert_eq!(
        value(r#"sum(weave_requests_total{agent_name="reference",capability="add",status="ok"})"#).await,
        3.0
    );
    assert_eq!(value(r#"weave_tasks_total{capability="add",state="completed"}"#).await, 3.0);
    assert!((1.0..=3600.0).contains(&value("weave_svid_ttl_seconds").await));
    assert!(
        value("histogram_quantile(0.5, sum by (le) (weave_request_duration_seconds_bucket))").await > 0.0
    );

    let denied = ask(server, r#"weave_auth_decisions_total{decision="deny",capability="add"}"#).await;
    assert_eq!(denied["metric"]["peer_id"], id("outcast").as_str());
    let odd = ask(server, r#"weave_calls_total{capability=~"odd.*"}"#).await;
    assert_eq!(odd["metric"]["capability"], ODD_NAME);
}

#[tokio::test]
#[ignore = "needs Prometheus; run by cargo xtask interop"]
async fn promtool_finds_no_fault_in_the_page() {
    let (_agent, metrics, _domain) = busy_agent().await;
    let (mut stream, mut answer) = (TcpStream::connect(metrics).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, page) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("content-type: text/plain; version=0.0.4"), "{head}");
    assert!(page.contains("weave_call_duration_seconds_bucket{"), "{page}");

    let mut promtool = program("promtool");
    let mut promtool =
        promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    let output = promtool.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
