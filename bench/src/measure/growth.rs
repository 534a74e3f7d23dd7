//! What must not grow with the number of tasks, streams, events or entries of policy data.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use serde_json::{Map, Value, json};
use weave::authz::{AgentInfo, Authorizer, Direction, Outcome, PolicyInput, Rego};

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, JSON, rpc, start},
    load::{CONNECTIONS, Load, Until, median, micros_each},
    process::{MIB, Server},
    site::{POLICY, Site, id, in_memory},
};

const STREAMS: usize = 10_000;
const STREAMS_PER_CONNECTION: usize = 250;
const EVENTS: [usize; 2] = [1000, 100_000];
const ENTRIES: [usize; 2] = [100, 10_000];
const DECISIONS: usize = 20_000;

pub(super) async fn memory(site: &Site) -> Result<()> {
    for (store, sections, marks) in
        [("memory", in_memory(), &[200_000, 1_000_000, 2_000_000][..]), ("SQLite", json!({}), &[200_000])]
    {
        print_resident(site, &site.reference_agent(sections).await?, &format!("{store} store"), marks)
            .await?;
    }
    Ok(())
}

pub(super) async fn sidecar(site: &Site) -> Result<()> {
    let upstream = site.plain_upstream().await?;
    print_resident(site, &site.sidecar(&upstream).await?, "sidecar", &[100_000, 300_000, 500_000]).await
}

async fn print_resident(site: &Site, server: &Server, what: &str, marks: &[usize]) -> Result<()> {
    let dialer = Dialer::new(site, "load", server.address, Http::One)?;
    let (mut load, mut done) = (Load::open(&dialer, CONNECTIONS, Binding::JsonRpc).await?, 0);
    for mark in marks {
        done += load.run(Until::Sent(mark - done)).await?.served();
        println!("Resident after {done} tasks, {what}: {:.1} MiB", server.process.resident_bytes()? / MIB);
    }
    Ok(())
}

pub(super) async fn streams(site: &Site) -> Result<()> {
    for (what, shares_task) in [("on one task", true), ("each with a running task of its own", false)] {
        let server = site.reference_agent(json!({})).await?;
        let dialer = Dialer::new(site, "load", server.address, Http::Two)?;
        let mut chat = start("chat", json!({"text": "hello"}));
        chat["configuration"] = json!({"returnImmediately": true});
        let reply =
            dialer.connect().await?.post("/", JSON, rpc("SendMessage", chat)).await?.collect().await?;
        let task = serde_json::from_slice::<Value>(&reply.to_bytes())?["result"]["task"]["id"].take();

        let (before, mut open) = (server.process.resident_bytes()?, Vec::new());
        for _ in 0..STREAMS / STREAMS_PER_CONNECTION {
            let mut connection = dialer.connect().await?;
            for _ in 0..STREAMS_PER_CONNECTION {
                let request = match shares_task {
                    true => rpc("SubscribeToTask", json!({"id": task})),
                    false => rpc(
                        "SendStreamingMessage",
                        start("count", json!({"data": {"to": 1, "delay_ms": 3_600_000}})),
                    ),
                };
                let mut stream = connection.post("/", JSON, request).await?.into_body();
                let first = stream.frame().await.context("no event")??.into_data().unwrap_or_default();
                ensure!(String::from_utf8_lossy(&first).contains(r#""task":"#), "not a stream: {first:?}");
                open.push(stream);
            }
        }
        let each = (server.process.resident_bytes()? - before) / open.len() as f64 / 1024.0;
        println!("{} idle streams over HTTP/2, {what}: {each:.1} KiB each", open.len());
    }
    Ok(())
}

/// Each side streams the same number of events in all.
pub(super) async fn events(site: &Site, rounds: usize) -> Result<()> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (events, samples) in EVENTS.into_iter().zip(&mut samples) {
            let server = site.reference_agent(in_memory()).await?;
            let mut connection = Dialer::new(site, "load", server.address, Http::One)?.connect().await?;
            let before = server.process.cpu()?;
            for _ in 0..EVENTS[1] / events {
                let request = rpc("SendStreamingMessage", start("count", json!({"data": {"to": events}})));
                let stream = connection.post("/", JSON, request).await?.collect().await?.to_bytes();
                let stream = String::from_utf8_lossy(&stream);
                ensure!(
                    stream.matches("artifactUpdate").count() == events && stream.contains("COMPLETED"),
                    "events are missing"
                );
            }
            samples.push(micros_each(server.process.cpu()? - before, EVENTS[1]));
        }
    }
    print_growth("Server CPU per streamed event", "events on a task", EVENTS, samples);
    Ok(())
}

pub(super) async fn decisions(site: &Site, rounds: usize) -> Result<()> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (entries, samples) in ENTRIES.into_iter().zip(&mut samples) {
            let names = Vec::from_iter((0..entries).map(|number| format!("caller-{number}")));
            let grants = Map::from_iter(names.iter().map(|name| (name.clone(), json!(["echo"]))));
            fs::write(site.path("grants.json"), json!({"grants": grants}).to_string())?;
            let policy = Rego::builder()
                .policy_source("policy.rego", POLICY)
                .data_files([site.path("grants.json")])
                .load()?;
            let input = |name: &String| {
                let input = PolicyInput::new(Direction::Inbound, id(name)?, id("server")?, "SendMessage");
                Ok(input.with_action("echo").with_agents(AgentInfo::new(name), AgentInfo::new("server")))
            };
            let inputs = names.iter().step_by(entries / ENTRIES[0]).map(input).collect::<Result<Vec<_>>>()?;
            let began = Instant::now();
            for input in inputs.iter().cycle().take(DECISIONS) {
                ensure!(policy.decide(input).await.outcome() == Outcome::Allow, "a grant was not found");
            }
            samples.push(micros_each(began.elapsed(), DECISIONS));
        }
    }
    print_growth("One decision", "entries of data", ENTRIES, samples);
    Ok(())
}

fn print_growth(what: &str, unit: &str, [few, many]: [usize; 2], samples: [Vec<f64>; 2]) {
    let [small, large] = samples.map(median);
    println!(
        "{what}: {small:.1} µs with {few} {unit}, {large:.1} µs with {many}, ratio {:.2}",
        large / small
    );
}
