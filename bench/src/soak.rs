//! Two agents under steady calls, with ten-second certificates, while their policy changes and the Workload API,
//! OPA and the hub restart.
//!
//! `front` has embedded Rego and relays to `back`, which asks OPA. It finds `back` through the hub.

use std::{
    fs,
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{process::Child, time::sleep};
use weave::{
    CallError, Config,
    a2a::{Client, Message, Reply, SendMessage, TaskId, TaskState},
    agent::Outbound,
};
use weave_dev::WorkloadServer;

use crate::{
    load::median,
    process::{MIB, Server, free_address, pinned},
    site::{Site, id, ours, provided},
};

const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(10);
const BETWEEN_FAULTS: Duration = Duration::from_secs(7);
const OUTAGE: Duration = Duration::from_secs(2);
/// The agents read their policy files more often than this.
const RELOAD_TIME: Duration = Duration::from_secs(3);
const SETTLING_TIME: Duration = Duration::from_secs(120);
const AGENTS: [&str; 2] = ["front", "back"];
const DENY_REASON: &str = "not welcome";
const WORKLOADS: [&str; 6] = ["front", "back", "hub", "load", "guest", "intruder"];

/// What is restarted.
struct Surroundings<'a> {
    site: &'a Site,
    sockets: Vec<WorkloadServer>,
    opa: Option<Child>,
    opa_address: SocketAddr,
    hub: Option<Server>,
    hub_config: std::path::PathBuf,
}

#[derive(Debug, Default)]
struct Counts {
    completed: usize,
    /// With a reason, in an outage.
    failed: usize,
    not_taken: usize,
}

pub(crate) async fn run(site: &Site, duration: Duration) -> Result<()> {
    write_policy(site, false)?;
    let (hub_address, opa_address) = (free_address()?, free_address()?);
    let mut folders = Vec::new();
    let mut config = |name: &str, mut sections: Value| {
        sections["identity"] = json!({"spiffe_endpoint": format!("unix://{}", socket(name).display())});
        if sections["authorization"].is_null() {
            sections["authorization"] = json!({"policy_files": [site.path("soak.rego")]});
        }
        let (path, folder) = site.config(name, sections)?;
        folders.push(folder);
        anyhow::Ok(path)
    };
    let server = json!({"host": "127.0.0.1", "port": hub_address.port()});
    let hub_config = config(
        "hub",
        json!({"server": server, "hub_server": {"operators": ["spiffe://example.org/user/*"]}}),
    )?;
    let mut around =
        Surroundings { site, sockets: Vec::new(), opa: None, opa_address, hub: None, hub_config };
    around.mend().await?;

    let hub = json!({"address": hub_address});
    let opa = json!({"provider": "opa", "opa_endpoint": format!("http://{opa_address}"), "policy_path": "weave/authz"});
    let mut agents = Vec::new();
    for (name, sections) in
        [("front", json!({"hub": hub})), ("back", json!({"hub": hub, "authorization": opa}))]
    {
        agents
            .push(Server::start(pinned(ours("reference-agent")?).arg(config(name, sections)?), None).await?);
    }
    let mut callers = Vec::new();
    for name in ["load", "guest", "intruder"] {
        let peers = json!({"front": {"address": agents[0].address}, "back": {"address": agents[1].address}});
        let sections = json!({"peers": peers, "authorization": {"rules": [{"callers": [id(name)?]}]}});
        callers.push(Config::from_file(config(name, sections)?)?.outbound().await?);
    }

    let end = Instant::now() + duration;
    let (work, refused, faults, sizes) = tokio::try_join!(
        work(callers[0].client("front")?, end),
        intrude(&callers[2], end),
        around.disturb(&callers[1], end),
        watch(&agents, duration),
    )?;
    println!("{work:?} through {faults} faults; the agents denied the intruder {refused:?} times");
    for (name, samples) in AGENTS.iter().zip(sizes) {
        judge_growth(name, &samples)?;
    }
    Ok(())
}

impl Surroundings<'_> {
    /// Starts whatever is down.
    async fn mend(&mut self) -> Result<()> {
        for name in &WORKLOADS[self.sockets.len()..] {
            let server =
                WorkloadServer::builder(self.site.ca.clone(), id(name)?).lifetime(CERTIFICATE_LIFETIME);
            self.sockets.push(server.bind(socket(name)).await?);
        }
        if self.opa.is_none() {
            let mut opa = pinned(provided("WEAVE_TEST_OPA")?);
            opa.args([
                "run",
                "--server",
                "--watch",
                "--skip-version-check",
                "--addr",
                &self.opa_address.to_string(),
            ]);
            self.opa = Some(opa.arg(self.site.path("soak.rego")).stderr(Stdio::null()).spawn()?);
        }
        if self.hub.is_none() {
            self.hub = Some(
                Server::start(pinned(ours("weave")?).arg("--config").arg(&self.hub_config).arg("hub"), None)
                    .await?,
            );
        }
        Ok(())
    }

    /// Gives the number of faults.
    async fn disturb(&mut self, guest: &Outbound, end: Instant) -> Result<usize> {
        let mut faults = 0;
        while Instant::now() < end {
            sleep(BETWEEN_FAULTS).await;
            match faults % 4 {
                0 => self.sockets.clear(),
                1 => self.opa.take().context("no OPA")?.kill().await?,
                2 => self.hub.take().context("no hub")?.kill().await?,
                _ => self.let_in_and_out(guest).await?,
            }
            sleep(OUTAGE).await;
            self.mend().await?;
            faults += 1;
        }
        Ok(faults)
    }

    async fn let_in_and_out(&self, guest: &Outbound) -> Result<()> {
        for is_welcome in [true, false] {
            write_policy(self.site, is_welcome)?;
            sleep(RELOAD_TIME).await;
            for target in AGENTS {
                let answer = guest.call::<_, String>(target, "echo", "hello").await;
                let is_right = if is_welcome { answer.is_ok() } else { is_unwelcome(&answer) };
                ensure!(is_right, "after a change of policy {target} gave the guest {answer:?}");
            }
        }
        Ok(())
    }
}

/// Every task that `front` acknowledges must end, and with the right sum unless it says why not.
async fn work(front: Client, end: Instant) -> Result<Counts> {
    let (mut counts, mut open) = (Counts::default(), Vec::<(TaskId, u32)>::new());
    while Instant::now() < end || !open.is_empty() {
        ensure!(Instant::now() < end + SETTLING_TIME, "{} tasks never ended", open.len());
        for number in (0..5).map(|_| fastrand::u32(..)).filter(|_| Instant::now() < end) {
            let relay = json!({"target": "back", "capability": "add", "input": {"a": number, "b": 0}});
            match front
                .send_message(
                    SendMessage::from(Message::user(relay).with_skill("relay")).returning_immediately(),
                )
                .await
            {
                Ok(Reply::Task(task)) => open.push((task.id, number)),
                _ => counts.not_taken += 1,
            }
        }
        sleep(Duration::from_millis(200)).await;
        for (id, number) in std::mem::take(&mut open) {
            match front.get_task(id.clone()).await {
                Ok(task) if task.status.state == TaskState::Completed => {
                    ensure!(task.output() == json!({"sum": number}), "task {id} has a wrong output");
                    counts.completed += 1;
                }
                Ok(task) if task.status.state.is_terminal() => {
                    let why = task.status.text();
                    let is_outage =
                        ["could not reach it", "policy service is unavailable", "could not be evaluated"];
                    ensure!(is_outage.iter().any(|words| why.contains(words)), "task {id}: {why}");
                    counts.failed += 1;
                }
                Ok(task) if task.status.state == TaskState::AuthRequired => {
                    front
                        .send_message(
                            SendMessage::from(Message::user("go on").with_task(id.clone()))
                                .returning_immediately(),
                        )
                        .await
                        .ok();
                    open.push((id, number));
                }
                Err(error) if error.kind() == weave::a2a::ErrorKind::TaskNotFound => {
                    anyhow::bail!("task {id} is lost")
                }
                _ => open.push((id, number)),
            }
        }
    }
    ensure!(counts.completed > 4 * (counts.failed + counts.not_taken), "too little got done: {counts:?}");
    Ok(counts)
}

/// No try may pass, and most must get as far as policy. Gives how often each agent's did.
async fn intrude(intruder: &Outbound, end: Instant) -> Result<[usize; 2]> {
    let (mut tries, mut denied) = (0, [0; 2]);
    while Instant::now() < end {
        for (target, denied) in AGENTS.into_iter().zip(&mut denied) {
            let answer = intruder.call::<_, String>(target, "echo", "hello").await;
            ensure!(answer.is_err(), "{target} let the intruder in");
            *denied += usize::from(is_unwelcome(&answer));
        }
        tries += 1;
        sleep(Duration::from_millis(200)).await;
    }
    ensure!(
        denied.iter().all(|denied| *denied > tries * 3 / 4),
        "of {tries} tries each, policy denied {denied:?}"
    );
    Ok(denied)
}

fn is_unwelcome(answer: &Result<String, CallError>) -> bool {
    matches!(answer, Err(CallError::Denied { reason, .. }) if reason == DENY_REASON)
}

/// Each agent's resident MiB and open files, sixty times.
async fn watch(agents: &[Server], duration: Duration) -> Result<Vec<Vec<[f64; 2]>>> {
    let mut sizes = vec![Vec::new(); agents.len()];
    for _ in 0..60 {
        sleep(duration / 60).await;
        for (agent, sizes) in agents.iter().zip(&mut sizes) {
            sizes.push([agent.process.resident_bytes()? / MIB, agent.process.open_files()? as f64]);
        }
    }
    Ok(sizes)
}

/// Caches fill in the first half.
fn judge_growth(name: &str, samples: &[[f64; 2]]) -> Result<()> {
    for (index, what) in ["MiB", "open files"].into_iter().enumerate() {
        let sixths: Vec<_> =
            samples.chunks(10).map(|sixth| median(sixth.iter().map(|sample| sample[index]))).collect();
        println!("{name}, {what}, by sixths of the run: {sixths:.1?}");
        ensure!(sixths[5] <= sixths[3] * 1.1 + 2.0, "{name} grows");
    }
    Ok(())
}

fn write_policy(site: &Site, welcomes_guest: bool) -> Result<()> {
    let names = if welcomes_guest { &WORKLOADS[..5] } else { &WORKLOADS[..4] };
    let policy = format!(
        "package weave.authz\ndefault allow := false\nallow if input.source_agent.name in {names:?}\n\
         deny_reason := {DENY_REASON:?}\n"
    );
    fs::write(site.path("soak.new"), policy)?;
    Ok(fs::rename(site.path("soak.new"), site.path("soak.rego"))?)
}

/// A socket's path must be short.
fn socket(name: &str) -> std::path::PathBuf {
    std::env::temp_dir().join(format!("weave-soak-{}-{name}.sock", std::process::id()))
}
