//! What an echo costs each server.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{ROUNDS, chart};
use crate::{
    connection::{Dialer, Http},
    echo::{Binding, JSON, rpc, start},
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
    /// Under a policy that reads no message, and whose verdicts are therefore remembered.
    Remembering,
    Sqlite,
    Sidecar,
}

type Contender = (&'static str, Subject, Binding, Http);

/// The others are compared with this one, round by round.
const OFFICIAL: Contender = ("official Rust SDK", Subject::Official, Binding::JsonRpc, Http::One);

struct Sample {
    cpu_micros: f64,
    per_second: f64,
    p99_ms: f64,
}

pub(super) async fn against_peers(site: &Site, chart: Option<&Path>) -> Result<()> {
    let plain = |name, subject| (name, subject, Binding::JsonRpc, Http::One);
    let contenders = [
        OFFICIAL,
        plain("Weave, memory store", Subject::Memory),
        plain("Weave, policy by caller only", Subject::Remembering),
        plain("Weave, SQLite", Subject::Sqlite),
        plain("bare hyper and rustls", Subject::Floor),
        plain("official Python SDK", Subject::Python),
    ];
    let costs = compare(site, &contenders).await?;
    Ok(chart.iter().try_for_each(|path| {
        fs::write(path, chart::bars("Server CPU per echo over mutual TLS, in µs", &costs))
    })?)
}

pub(super) async fn by_binding(site: &Site) -> Result<()> {
    let contenders = [
        OFFICIAL,
        ("Weave, JSON-RPC on HTTP/2", Subject::Memory, Binding::JsonRpc, Http::Two),
        ("Weave, REST", Subject::Memory, Binding::Rest, Http::One),
        ("Weave, gRPC", Subject::Memory, Binding::Grpc, Http::Two),
        ("sidecar, without its upstream", Subject::Sidecar, Binding::JsonRpc, Http::One),
    ];
    compare(site, &contenders).await.map(drop)
}

/// Prints medians, and gives each contender's CPU.
async fn compare(site: &Site, contenders: &[Contender]) -> Result<Vec<(&'static str, f64)>> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut round = Vec::new();
        for contender in contenders {
            round.push(sample(site, contender).await?);
        }
        rounds.push(round);
    }
    println!(
        "| Server | CPU, µs | ratio | Echoes a second | ratio | p99, ms | ratio |\n|---|---|---|---|---|---|---|"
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

async fn sample(site: &Site, &(_, subject, binding, http): &Contender) -> Result<Sample> {
    let upstream;
    let server = match subject {
        Subject::Floor => site.peer("floor").await?,
        Subject::Official => site.peer("official").await?,
        Subject::Python => site.python().await?,
        Subject::Memory => site.reference_agent(in_memory()).await?,
        Subject::Remembering => {
            let mut sections = in_memory();
            let starter = concat!(env!("CARGO_MANIFEST_DIR"), "/../policies/same-domain/policy.rego");
            sections["authorization"] = json!({"policy_files": [starter]});
            site.reference_agent(sections).await?
        }
        Subject::Sqlite => site.reference_agent(json!({})).await?,
        Subject::Sidecar => {
            upstream = site.plain_upstream().await?;
            site.sidecar(&upstream).await?
        }
    };
    let dialer = Dialer::new(site, "load", server.address, http)?;
    if let Subject::Memory | Subject::Sqlite = subject {
        let forbidden = rpc("SendMessage", start("echo", json!({"text": "forbidden"})));
        let status = dialer.connect().await?.post("/", JSON, forbidden).await?.status();
        ensure!(status == http::StatusCode::FORBIDDEN, "policy is not in force: {status}");
    }
    let mut load = Load::open(&dialer, CONNECTIONS, binding).await?;
    load.run(WARM_UP).await?;
    let before = server.process.cpu()?;
    let tally = load.run(RUN).await?;
    let cpu_micros = micros_each(server.process.cpu()? - before, tally.served());
    server.kill().await?;
    Ok(Sample { cpu_micros, per_second: tally.per_second(), p99_ms: tally.p99_ms() })
}
