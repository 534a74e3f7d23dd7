//! Each trial mistreats an agent for ten seconds, while a polite caller asks, with a pause of 100 ms.
//!
//! It fails unless that caller is always served, memory stays bounded, and the agent is as able afterwards as before.

mod crowds;
mod floods;
mod stalls;

use std::{fs, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, Echo, Words},
    load::{CONNECTIONS, Load, Until},
    process::{MIB, Server},
    site::{POLICY, Site, in_memory},
};

const DURATION: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_MIB: f64 = 512.0;
const MAX_MIB_IN_OVERLOAD: f64 = 256.0;
/// Of its capacity, in an overload.
const MIN_SERVED: f64 = 0.7;
const FEW_FILES: Option<u64> = Some(256);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Trial {
    OverloadedStore,
    OverloadedCore,
    OneCallerFloods,
    CrowdFloods,
    StalledHandshakes,
    SlowBodies,
    Resets,
    DeafReaders,
    NoDescriptors,
    SlowPolicy,
}

pub(crate) async fn run(site: &Site, trials: &[Trial]) -> Result<()> {
    println!(
        "| Trial | What happened | Polite caller's slowest echo, ms | Peak memory, MiB | Speed afterwards |\n|---|---|---|---|---|"
    );
    let mut failures = 0;
    for &trial in trials {
        if let Err(error) = attempt(site, trial).await {
            println!("| {trial:?} | FAILED: {error:#} |");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} trials failed");
    Ok(())
}

async fn attempt(site: &Site, trial: Trial) -> Result<()> {
    let server = site.reference_agent(sections(site, trial)?).await?;
    let before = speed(site, &server).await?;
    if trial == Trial::NoDescriptors {
        prlimit(Some(server.process.0), Resource::Nofile, Rlimit { current: FEW_FILES, maximum: FEW_FILES })?;
    }
    let [one, two] = [Http::One, Http::Two].map(|http| Dialer::new(site, "load", server.address, http));
    let (one, two) = (one?, two?);
    let flood = match trial {
        Trial::OneCallerFloods | Trial::CrowdFloods => {
            Some(crowds::Flood::prepare(site, server.address, trial == Trial::CrowdFloods).await?)
        }
        _ => None,
    };
    let mut mistreating = pin!(async {
        match trial {
            Trial::OverloadedStore | Trial::OverloadedCore => floods::overload(&two, before).await,
            Trial::OneCallerFloods | Trial::CrowdFloods => flood.context("no flood")?.run().await,
            Trial::Resets => floods::resets(&two).await,
            Trial::SlowPolicy => floods::slow_decisions(&two).await,
            Trial::StalledHandshakes => stalls::handshakes(&one).await,
            Trial::SlowBodies => stalls::bodies(&one).await,
            Trial::DeafReaders => stalls::readers(&two).await,
            Trial::NoDescriptors => stalls::descriptors(&one, server.process).await,
        }
    });
    let polite = Dialer::new(site, "polite", server.address, Http::One)?;
    // On a thread of its own, so that it does not queue behind our own flood.
    let asking = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask_politely(&polite))
    });
    let (happened, slowest) = tokio::join!(&mut mistreating, asking);
    let (happened, slowest) = (happened?, slowest?.context("the polite caller")?);

    sleep(Duration::from_secs(2)).await;
    let (recovery, peak) =
        (speed(site, &server).await.context("afterwards")? / before, server.process.peak_bytes()? / MIB);
    println!("| {trial:?} | {happened} | {} | {peak:.0} | {recovery:.2} |", slowest.as_millis());
    let max_mib = match trial {
        Trial::OverloadedStore | Trial::OverloadedCore | Trial::OneCallerFloods | Trial::CrowdFloods => {
            MAX_MIB_IN_OVERLOAD
        }
        _ => MAX_MIB,
    };
    ensure!(peak < max_mib, "memory passed {max_mib} MiB");
    ensure!(recovery > 0.5, "the agent did not recover");
    Ok(())
}

/// Two cores cannot offer ten times the usual load, so for the overloads the agent gets a slower store or policy.
fn sections(site: &Site, trial: Trial) -> Result<Value> {
    let rule = match trial {
        Trial::OverloadedStore | Trial::OneCallerFloods | Trial::CrowdFloods | Trial::NoDescriptors => {
            return Ok(json!({}));
        }
        Trial::OverloadedCore => {
            "deny contains \"never\" if { some number in numbers.range(1, 1000); number < 0 }"
        }
        Trial::SlowPolicy => {
            "deny contains \"never\" if { input.arguments == \"slow\"; some a in numbers.range(1, 9999); some b in numbers.range(1, 9999); a + b < 0 }"
        }
        _ => return Ok(in_memory()),
    };
    fs::write(site.path("slow.rego"), format!("{POLICY}\n{rule}\n"))?;
    let mut sections = in_memory();
    sections["authorization"] =
        json!({"policy_files": [site.path("slow.rego")], "data_files": [site.path("data.json")]});
    Ok(sections)
}

async fn speed(site: &Site, server: &Server) -> Result<f64> {
    let mut load =
        Load::open(&Dialer::new(site, "load", server.address, Http::One)?, CONNECTIONS, Binding::JsonRpc)
            .await?;
    Ok(load.run(Until::Elapsed(Duration::from_secs(2))).await?.per_second())
}

/// It connects anew for every ten echoes, of which the first is large. Gives its longest wait.
async fn ask_politely(dialer: &Dialer) -> Result<Duration> {
    let (end, mut slowest) = (Instant::now() + DURATION, Duration::ZERO);
    let (large, small) = (Words { text: "x".repeat(64 << 10).into(), skill: None }, Words::default());
    while Instant::now() < end {
        let mut connection = None;
        for turn in 0..10 {
            let began = Instant::now();
            let asking = async {
                let connection = match &mut connection {
                    Some(open) => open,
                    none => none.insert(dialer.connect().await?),
                };
                Binding::JsonRpc.echo_of(if turn == 0 { &large } else { &small }, connection).await
            };
            ensure!(
                timeout(PATIENCE, asking).await.context("no answer in time")?? == Echo::Served,
                "it was shed"
            );
            slowest = slowest.max(began.elapsed());
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(slowest)
}
