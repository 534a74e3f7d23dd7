//! What a call costs each server, under a load that keeps it busy.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Options, chart};
use crate::{
    connection::{Dialer, Http},
    echo::{Binding, JSON, Words, rpc, start},
    load::{CONNECTIONS, Load, Until, median, micros_each},
    site::{Site, in_memory},
};

const WARM_UP: Until = Until::Elapsed(Duration::from_millis(750));
const RUN: Until = Until::Elapsed(Duration::from_secs(3));

#[derive(Clone, Copy)]
enum Subject {
    Floor,
    Official,
    Python,
    Memory,
    /// Under a policy that reads no message.
    ByIdentity,
    Sqlite,
    Sidecar,
    /// An agent whose task calls a second agent. Both are counted.
    Forward,
    /// A durable task of ten steps.
    Steps {
        on_disk: bool,
    },
}

type Contender = (&'static str, Subject, Binding, Http);

const OFFICIAL: Contender = plain("official Rust SDK", Subject::Official);

struct Sample {
    cpu_micros: f64,
    per_second: f64,
    p99_ms: f64,
}

const fn plain(name: &'static str, subject: Subject) -> Contender {
    (name, subject, Binding::JsonRpc, Http::One)
}

pub(super) async fn against_peers(site: &Site, options: &Options) -> Result<()> {
    let contenders = [
        OFFICIAL,
        plain("Weave, policy by identity", Subject::ByIdentity),
        plain("Weave, policy that reads the message", Subject::Memory),
        plain("Weave, SQLite", Subject::Sqlite),
        plain("Weave's sidecar", Subject::Sidecar),
        plain("bare hyper and rustls", Subject::Floor),
        plain("official Python SDK", Subject::Python),
    ];
    let costs = compare(site, &contenders, options).await?;
    Ok(options.chart.iter().try_for_each(|path| {
        fs::write(path, chart::bars("Server CPU per echo over mutual TLS, in µs", &costs))
    })?)
}

pub(super) async fn by_binding(site: &Site, options: &Options) -> Result<()> {
    let contenders = [
        plain("JSON-RPC on HTTP/1.1", Subject::Memory),
        ("JSON-RPC on HTTP/2", Subject::Memory, Binding::JsonRpc, Http::Two),
        ("REST", Subject::Memory, Binding::Rest, Http::One),
        ("gRPC", Subject::Memory, Binding::Grpc, Http::Two),
    ];
    compare(site, &contenders, options).await.map(drop)
}

pub(super) async fn longer_tasks(site: &Site, options: &Options) -> Result<()> {
    let contenders = [
        OFFICIAL,
        plain("a task that calls a second agent", Subject::Forward),
        plain("ten durable steps, memory store", Subject::Steps { on_disk: false }),
        plain("ten durable steps, SQLite", Subject::Steps { on_disk: true }),
    ];
    compare(site, &contenders, options).await.map(drop)
}

/// Prints medians, with ratios to the first contender, and gives each contender's CPU.
async fn compare(site: &Site, all: &[Contender], options: &Options) -> Result<Vec<(&'static str, f64)>> {
    let is_chosen =
        |name: &str| options.only.is_empty() || options.only.iter().any(|part| name.contains(part));
    let contenders =
        Vec::from_iter(all[..1].iter().chain(all[1..].iter().filter(|(name, ..)| is_chosen(name))));
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        let mut round = Vec::new();
        for contender in &contenders {
            round.push(sample(site, contender, options).await?);
        }
        rounds.push(round);
    }
    println!(
        "| Server | CPU, µs | ratio | Calls a second | ratio | p99, ms | ratio |\n|---|---|---|---|---|---|---|"
    );
    let mut costs = Vec::new();
    for (index, (name, ..)) in contenders.iter().enumerate() {
        let of = |figure: fn(&Sample) -> f64| {
            let ratios = rounds.iter().map(|round| figure(&round[index]) / figure(&round[0]));
            (median(rounds.iter().map(|round| figure(&round[index]))), median(ratios))
        };
        let (cpu, rate, p99) = (of(|it| it.cpu_micros), of(|it| it.per_second), of(|it| it.p99_ms));
        println!(
            "| {name} | {:.0} | {:.2} | {:.0} | {:.2} | {:.1} | {:.2} |",
            cpu.0, cpu.1, rate.0, rate.1, p99.0, p99.1
        );
        costs.push((*name, cpu.0));
    }
    Ok(costs)
}

async fn sample(site: &Site, &(_, subject, binding, http): &Contender, options: &Options) -> Result<Sample> {
    let (mut upstream, mut callee, mut skill) = (None, None, None);
    let server = match subject {
        Subject::Floor => site.peer("floor").await?,
        Subject::Official => site.peer("official").await?,
        Subject::Python => site.python().await?,
        Subject::Memory => site.reference_agent(in_memory()).await?,
        Subject::ByIdentity => {
            let mut sections = in_memory();
            let starter = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/same-domain/policy.rego");
            sections["authorization"] = json!({"policy_files": [starter]});
            site.reference_agent(sections).await?
        }
        Subject::Sqlite => site.reference_agent(json!({})).await?,
        Subject::Sidecar => site.sidecar(upstream.insert(site.plain_upstream().await?)).await?,
        Subject::Forward => {
            let (mut sections, callee) =
                (in_memory(), callee.insert(site.reference_agent(in_memory()).await?));
            (sections["peers"], skill) = (json!({"server": {"address": callee.address}}), Some("forward"));
            site.worker(sections).await?
        }
        Subject::Steps { on_disk } => {
            skill = Some("steps");
            site.worker(if on_disk { json!({}) } else { in_memory() }).await?
        }
    };
    let dialer = Dialer::new(site, "load", server.address, http)?;
    if let Subject::Memory | Subject::Sqlite = subject {
        let forbidden = rpc("SendMessage", start("echo", json!({"text": "forbidden"})));
        let status = dialer.connect().await?.post("/", JSON, forbidden).await?.status();
        ensure!(status == http::StatusCode::FORBIDDEN, "policy is not in force: {status}");
    }
    let mut load = Load::open(&dialer, CONNECTIONS, binding).await?;
    load.words = Words { text: options.text.as_str().into(), skill };
    load.run(WARM_UP).await?;
    let cpu =
        || callee.iter().chain([&server]).map(|counted| counted.process.cpu()).sum::<Result<Duration>>();
    let before = cpu()?;
    let tally = load.run(RUN).await?;
    let cpu_micros = micros_each(cpu()? - before, tally.served());
    server.kill().await?;
    Ok(Sample { cpu_micros, per_second: tally.per_second(), p99_ms: tally.p99_ms() })
}
