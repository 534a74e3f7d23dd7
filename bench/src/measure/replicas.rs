//! One replica against three on PostgreSQL, with the same load on each.
//!
//! Two cores cannot show a gain in CPU, so the database is made slow to reach, or slow to commit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::json;
use weave::{
    agent::{base_card, sign_card},
    hub::{HubClient, Liveness, Registration},
};

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, Words},
    load::{Load, Until, median},
    postgres::{Postgres, delayed},
    site::Site,
};

const DELAY: Duration = Duration::from_millis(5);
const CONNECTIONS_EACH: usize = 4;

#[derive(Clone, Copy)]
enum Work {
    /// Of this skill, or the default one.
    Task(Option<&'static str>),
    Heartbeat,
}

pub(super) async fn run(site: &Site, rounds: usize) -> Result<()> {
    println!("| Calls a second | One replica | Three | Ratio |\n|---|---|---|---|");
    // The replicas mostly wait. Beside the load alone, the database would be short of CPU.
    let primary = Postgres::new(&[crate::SERVER_CORE, crate::LOAD_CORE]).await?;
    let slow_port = delayed(primary.port, DELAY).await?;
    compare(site, "5 ms to the database", &primary.url(slow_port), rounds).await?;
    let _standby = primary.synchronous_standby(slow_port).await?;
    compare(site, "5 ms to its synchronous standby", &primary.url(primary.port), rounds).await
}

async fn compare(site: &Site, case: &str, url: &str, rounds: usize) -> Result<()> {
    for (task, work) in [
        ("an echo", Work::Task(None)),
        ("ten durable steps", Work::Task(Some("steps"))),
        ("a hub's heartbeat", Work::Heartbeat),
    ] {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (count, samples) in [1, 3].into_iter().zip(&mut samples) {
                samples.push(match work {
                    Work::Task(skill) => rate(site, url, count, skill).await?,
                    Work::Heartbeat => heartbeat_rate(site, url, count).await?,
                });
            }
        }
        let [one, three] = samples.map(median);
        println!("| {case}, {task} | {one:.0} | {three:.0} | {:.2} |", three / one);
    }
    Ok(())
}

async fn rate(site: &Site, url: &str, count: usize, skill: Option<&'static str>) -> Result<f64> {
    let (mut replicas, mut connections) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let sections = json!({"tasks": {"store": url}});
        replicas.push(match skill {
            Some(_) => site.worker(sections).await?,
            None => site.reference_agent(sections).await?,
        });
    }
    for replica in replicas.iter().cycle().take(count * CONNECTIONS_EACH) {
        connections.push(Dialer::new(site, "load", replica.address, Http::One)?.connect().await?);
    }
    let mut load =
        Load { connections, binding: Binding::JsonRpc, words: Words { skill, ..Words::default() } };
    load.run(Until::Elapsed(Duration::from_millis(500))).await?;
    // A number of calls and not a time, so that all connections end together.
    let calls_each = if skill.is_some() { 6 } else { 120 };
    Ok(load.run(Until::Sent(count * CONNECTIONS_EACH * calls_each)).await?.per_second())
}

/// Each connection is an agent of its own.
async fn heartbeat_rate(site: &Site, url: &str, count: usize) -> Result<f64> {
    const BEATS_EACH: usize = 120;
    let (mut hubs, mut members) = (Vec::new(), Vec::new());
    // In turn, since each start writes the hub's certificate anew.
    for _ in 0..count {
        hubs.push(site.hub(url).await?);
    }
    for (number, hub) in hubs.iter().cycle().take(count * CONNECTIONS_EACH).enumerate() {
        let (outbound, folder) =
            site.client(&format!("caller-{number}"), json!({"hub": {"address": hub.address}})).await?;
        let mut card = base_card(outbound.id(), "https://127.0.0.1:9");
        card.name = "member".into();
        let (card, member) = (sign_card(card, outbound.identity())?, HubClient::new(&outbound, "hub")?);
        member.register(&Registration::new(&card, "one", "127.0.0.1:9".parse()?)).await?;
        members.push((member, folder));
    }
    let began = Instant::now();
    let beating = members.iter().map(async |(member, _)| {
        for _ in 0..BEATS_EACH {
            member.heartbeat("one", Liveness::Healthy).await?.context("the hub has forgotten a member")?;
        }
        anyhow::Ok(())
    });
    try_join_all(beating).await?;
    Ok((members.len() * BEATS_EACH) as f64 / began.elapsed().as_secs_f64())
}
