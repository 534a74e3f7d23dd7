//! One whole call, client and server together, one at a time.

use std::{process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};
use weave::Config;

use crate::{
    load::{median, micros_each},
    process::Process,
    site::{Site, in_memory, provided},
};

const CALLS: usize = 5000;

pub(super) async fn run(site: &Site, rounds: usize) -> Result<()> {
    let (ours, theirs) = (site.reference_agent(in_memory()).await?, site.peer("official").await?);
    let (config, _data) = site.config("load", json!({"peers": {"server": {"address": ours.address}}}))?;
    let outbound = Config::from_file(config)?.outbound().await?;
    let mut client = Command::new(provided("WEAVE_BENCH_PEERS")?.join("official-client"));
    client.arg(format!("https://{}/", theirs.address)).args(site.pem_files("load")?);
    let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut orders = client.stdin.take().context("no input")?;
    let mut reports = BufReader::new(client.stdout.take().context("no output")?).lines();

    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        let official = async {
            orders.write_all(format!("{CALLS}\n").as_bytes()).await?;
            reports.next_line().await?.map(drop).context("the official client failed")
        };
        samples[0].push(sample([Process::of(&client)?, theirs.process], official).await?);
        let weave = async {
            for _ in 0..CALLS {
                ensure!(
                    outbound.call::<_, String>("server", "echo", "hello").await? == "hello",
                    "a wrong echo"
                );
            }
            Ok(())
        };
        samples[1].push(sample([Process(rustix::process::getpid()), ours.process], weave).await?);
    }
    println!("| One hop | Time, µs | ratio | Client CPU, µs | Server CPU, µs | both, ratio |");
    println!("|---|---|---|---|---|---|");
    let official = samples[0].clone();
    for (name, samples) in ["official Rust client and server", "Weave's client and agent"].iter().zip(samples)
    {
        let [time, client, server] =
            [0, 1, 2].map(|index| median(samples.iter().map(|sample| sample[index])));
        let ratio =
            |of: fn(&[f64; 3]) -> f64| median(samples.iter().zip(&official).map(|(a, b)| of(a) / of(b)));
        let (time_ratio, cpu_ratio) = (ratio(|sample| sample[0]), ratio(|sample| sample[1] + sample[2]));
        println!("| {name} | {time:.0} | {time_ratio:.2} | {client:.0} | {server:.0} | {cpu_ratio:.2} |");
    }
    Ok(())
}

async fn sample([client, server]: [Process; 2], calls: impl Future<Output = Result<()>>) -> Result<[f64; 3]> {
    let (began, before) = (Instant::now(), [client.cpu()?, server.cpu()?]);
    calls.await?;
    Ok([began.elapsed(), client.cpu()? - before[0], server.cpu()? - before[1]]
        .map(|total| micros_each(total, CALLS)))
}
