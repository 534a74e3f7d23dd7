//! The log of a running process: its settings, its output, and who may read it.

use std::{
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::timeout;
use weave::{
    a2a::ErrorKind,
    agent::Outbound,
    prelude::*,
    read_logs,
    telemetry::logs::{LogFormat, LogLevel, LogOutput, LogQuery},
};

use crate::fixture::{MINIMAL, Site, id, own_case, this_test_again, with_environment};

const PATIENCE: Duration = Duration::from_secs(60);

/// This test again, as a process that runs agents. Nobody reads its standard output unless the test does.
struct Process {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl Process {
    fn start(configs: &[Value], variables: &[(&str, &str)]) -> Self {
        let mut command = this_test_again(&json!(configs).to_string());
        // Without it, the harness leaves a line of its own unfinished.
        command.arg("--quiet").envs(variables.iter().copied());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Runs the agents and ends the process, if this is one that [`start`](Self::start) made.
    async fn play_if_asked() {
        let Some(case) = own_case() else { return };
        let agent = |config| Agent::from_value(config).unwrap().capability(shout());
        let running = async {
            match <[Value; 1]>::try_from(serde_json::from_str::<Vec<Value>>(&case).unwrap()) {
                Ok([config]) => agent(config).run().await,
                Err(configs) => configs.into_iter().map(agent).fold(Mesh::new(), Mesh::member).run().await,
            }
        };
        timeout(2 * PATIENCE, running).await.unwrap().unwrap();
        // The harness would report to standard output, which may be blocked.
        std::process::exit(0);
    }

    fn next_record(&mut self, message: &str) -> Value {
        let mut records = self.stdout.by_ref().filter_map(|line| line.unwrap().parse::<Value>().ok());
        records.find(|record| record["message"] == message).expect(message)
    }

    fn terminate(&self) {
        let terminate = format!("kill -TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &terminate]).status().unwrap().success());
    }

    async fn exits_cleanly(&mut self) {
        let exit = async {
            while self.child.try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(PATIENCE, exit).await.expect("the process should end");
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Logs a text some times, and gives its task's ID.
fn shout() -> Capability {
    Capability::new("shout", |ctx: Context, (text, times): (String, u32)| async move {
        (0..times).for_each(|_| tracing::warn!("{text}"));
        Ok(ctx.task_id().to_string())
    })
}

async fn client(site: &Site, name: &str, peers: Value) -> Outbound {
    let mut settings = site.settings(name);
    settings["peers"] = peers;
    Config::from_value(settings).unwrap().outbound().await.unwrap()
}

async fn client_of_worker(site: &Site, name: &str, listening: &Value) -> Outbound {
    client(site, name, json!({"worker": {"address": listening["address"]}})).await
}

async fn shouted(client: &Outbound, target: &str, text: &str, times: u32) -> String {
    timeout(PATIENCE, async { client.call(target, "shout", &(text, times)).await }).await.unwrap().unwrap()
}

fn query(parameters: Value) -> LogQuery {
    serde_json::from_value(parameters).unwrap()
}

fn kind(error: CallError) -> ErrorKind {
    match error {
        CallError::Protocol(error) | CallError::Unreachable(error) => error.kind(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn with_standard_output_blocked_calls_are_answered_and_the_process_stops() {
    Process::play_if_asked().await;
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["observability"] = json!({"logging": {"readers": [id("planner")]}});
    let mut process = Process::start(&[settings], &[]);
    let client = client_of_worker(&site, "planner", &process.next_record("listening")).await;

    // Far more than a pipe and the queue hold together.
    for _ in 0..5 {
        shouted(&client, "worker", &"x".repeat(1000), 1000).await;
    }
    let task = shouted(&client, "worker", "still here", 1).await;
    let page = read_logs(&client, "worker", &query(json!({"taskId": task, "level": "warn"}))).await.unwrap();
    assert_eq!(page.records[0].message, "still here");

    process.terminate();
    process.exits_cleanly().await;
    assert!(process.stdout.by_ref().all(|line| !line.unwrap().contains("still here")), "it was not blocked");
}

#[tokio::test]
async fn an_output_that_is_read_again_is_told_what_was_dropped() {
    Process::play_if_asked().await;
    let site = Site::new();
    let mut process = Process::start(&[site.settings("worker")], &[("WEAVE_LOG_QUEUE_SIZE", "10")]);
    let client = client_of_worker(&site, "planner", &process.next_record("listening")).await;
    shouted(&client, "worker", &"x".repeat(1000), 1000).await;
    process.terminate();
    assert!(process.next_record("log records were dropped")["dropped"].as_u64().unwrap() > 0);
    process.next_record("stopped");
}

#[tokio::test]
async fn log_lines_and_audit_records_share_standard_output_whole() {
    Process::play_if_asked().await;
    let site = Site::new();
    let mut settings = site.settings("worker");
    settings["authorization"]["audit"] = json!({"destination": "stdout"});
    let mut process = Process::start(&[settings], &[("WEAVE_LOG_QUEUE_FLUSH_SECONDS", "60")]);
    let client = client_of_worker(&site, "planner", &process.next_record("listening")).await;
    let (pid, text) = (process.child.id(), "x".repeat(15_000));
    let reading = std::thread::spawn(move || process.stdout.by_ref().map(Result::unwrap).collect::<Vec<_>>());
    futures::future::join_all((0..20).map(|_| shouted(&client, "worker", &text, 10))).await;
    assert!(Command::new("sh").args(["-c", &format!("kill -TERM {pid}")]).status().unwrap().success());

    let records: Vec<Value> = reading.join().unwrap().iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(records.iter().filter(|record| record["message"] == text).count(), 200);
    assert!(records.iter().filter(|record| record["event_type"] == "AUTH_CHECK").count() >= 20);
}

#[tokio::test]
async fn above_the_info_level_a_record_is_still_tied_to_its_task_and_trace() {
    Process::play_if_asked().await;
    let site = Site::new();
    // No line will say where it listens.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut settings = site.settings("worker");
    settings["server"] = json!({"host": "127.0.0.1", "port": address.port()});
    let variables =
        [("WEAVE_LOG_LEVEL", "warning"), ("WEAVE_LOG_STDOUT", "off"), ("WEAVE_LOG_QUEUE", "junk")];
    settings["observability"] = json!({"logging": {"readers": [id("planner")]}});
    let mut process = Process::start(&[settings], &variables);
    let listening = async {
        while tokio::net::TcpStream::connect(address).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, listening).await.unwrap();
    let client = client_of_worker(&site, "planner", &json!({"address": address})).await;
    let task = shouted(&client, "worker", "heard", 1).await;

    let records = read_logs(&client, "worker", &LogQuery::default()).await.unwrap().records;
    assert!(records[0].message.starts_with("WEAVE_LOG_QUEUE is ignored"), "{records:?}");
    assert!(records.iter().all(|record| record.level >= LogLevel::Warn));
    let heard = records.iter().find(|record| record.message == "heard").unwrap();
    assert_eq!((&heard.agent, &heard.task_id), (&Some(id("worker").to_string()), &Some(task)));
    assert_eq!([&heard.trace_id, &heard.span_id].map(|hex| hex.as_ref().unwrap().len()), [32, 16]);

    process.terminate();
    assert!(process.stdout.by_ref().all(|line| !line.unwrap().contains('{')), "the switch is off");
}

#[tokio::test]
async fn policy_says_who_reads_and_followers_are_limited_and_let_go_at_the_drain() {
    Process::play_if_asked().await;
    let site = Site::new();
    let mut settings = site.settings("worker");
    let denial = json!({"effect": "deny", "callers": [id("planner")], "operations": ["GetLogs"]});
    settings["authorization"]["rules"].as_array_mut().unwrap().push(denial);
    settings["observability"] = json!({"logging": {"readers": [id("planner"), id("operator")]}});
    // Shorter than the followers' wait, so a drain that waited for them would cut them off.
    settings["server"]["graceful_shutdown_seconds"] = 10.into();
    let mut process = Process::start(&[settings], &[]);
    let listening = process.next_record("listening");
    let planner = client_of_worker(&site, "planner", &listening).await;
    let operator = client_of_worker(&site, "operator", &listening).await;

    let refusal = read_logs(&planner, "worker", &LogQuery::default()).await.unwrap_err();
    assert!(matches!(refusal, CallError::Denied { .. }), "{refusal:?}");
    let too_long = read_logs(&operator, "worker", &query(json!({"tail": 50_001}))).await.unwrap_err();
    assert_eq!(kind(too_long), ErrorKind::InvalidParams);

    let nothing_yet = query(json!({"taskId": "none", "waitSeconds": 20}));
    let followers = (0..65).map(|_| Box::pin(read_logs(&operator, "worker", &nothing_yet)));
    let (refused, _, waiting) = futures::future::select_all(followers).await;
    assert_eq!(kind(refused.unwrap_err()), ErrorKind::Unavailable);
    process.terminate();
    for page in futures::future::join_all(waiting).await {
        assert!(page.unwrap().records.is_empty());
    }
    process.exits_cleanly().await;
}

#[tokio::test]
async fn each_member_of_a_mesh_serves_only_its_own_records() {
    Process::play_if_asked().await;
    let site = Site::new();
    let names = ["writer", "editor", "silent"];
    let mut configs = names.map(|name| site.settings(name));
    for config in &mut configs {
        config["observability"] = json!({"logging": {"readers": [id("operator")]}});
    }
    configs[2]["observability"]["logging"]["serve"] = false.into();
    let mut process = Process::start(&configs, &[]);
    let peers = names.map(|name| (name, json!({"address": process.next_record("listening")["address"]})));
    let client = client(&site, "operator", Value::from_iter(peers)).await;
    for name in names {
        shouted(&client, name, name, 1).await;
    }

    for name in ["writer", "editor"] {
        let records = read_logs(&client, name, &LogQuery::default()).await.unwrap().records;
        assert!(records.iter().any(|record| record.message == name), "{records:?}");
        let served = json!(records).to_string();
        assert!(names.iter().all(|other| *other == name || !served.contains(other)), "{served}");
    }
    let refusal = read_logs(&client, "silent", &LogQuery::default()).await.unwrap_err();
    assert_eq!(kind(refusal), ErrorKind::UnsupportedOperation);
}

#[test]
fn variables_win_over_the_section() {
    with_environment(&[("WEAVE_LOG_LEVEL", "error"), ("WEAVE_LOG_QUEUE_SIZE", "many")], || {
        let section = "{level: debug, format: text, stdout: false, queue_size: 5, queue_flush_seconds: 0.5, \
            max_line_bytes: 300, buffer_bytes: 2000, max_tail_lines: 9}";
        let config = Site::new().load(&format!("{MINIMAL}observability: {{logging: {section}}}")).unwrap();
        let set = config.log_settings();
        assert_eq!((set.level, set.format, set.output), (LogLevel::Error, LogFormat::Text, LogOutput::Off));
        assert_eq!(
            [set.queue_size, set.max_line_bytes, set.buffer_bytes, set.max_tail_lines],
            [5, 300, 2000, 9]
        );
        assert_eq!(set.queue_flush, Duration::from_millis(500));
    });
}

#[test]
fn a_setting_that_is_out_of_range_or_has_no_effect_is_refused() {
    for (section, key) in [
        ("{max_line_bytes: 255}", "max_line_bytes"),
        ("{queue_flush_seconds: 4000}", "queue_flush_seconds"),
        ("{queue: false, queue_size: 5}", "queue_size"),
        ("{serve: false, buffer_bytes: 2000}", "buffer_bytes"),
        ("{output: stderr, stdout: true}", "stdout"),
    ] {
        let refusal = Site::new().refusal(&format!("observability: {{logging: {section}}}")).to_string();
        assert!(refusal.contains(&format!("`observability.logging.{key}`")), "{refusal}");
    }
}

#[tokio::test]
async fn whatever_policy_allows_only_the_agent_itself_reads_its_log_by_default() {
    let site = Site::new();
    let worker =
        Agent::from_value(site.settings("worker")).unwrap().capability(shout()).start().await.unwrap();
    let read = async |name| {
        let client = client_of_worker(&site, name, &json!({"address": worker.local_addr()})).await;
        read_logs(&client, "worker", &LogQuery::default()).await.unwrap_err()
    };
    let refusal = read("planner").await;
    assert!(
        matches!(&refusal, CallError::Denied { reason, .. } if reason.contains("observability.logging.readers")),
        "{refusal:?}"
    );
    // This process has started no log, which only a reader is told.
    assert_eq!(kind(read("worker").await), ErrorKind::UnsupportedOperation);
}
