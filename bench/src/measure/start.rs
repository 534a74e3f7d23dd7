//! What comes before the first answer.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::{
    connection::{Dialer, Http},
    echo::Binding,
    load::{median, micros_each},
    process::{Server, pinned},
    site::{Site, in_memory, ours},
};

const HANDSHAKES: usize = 1000;
const STARTS: usize = 21;

pub(super) async fn handshake(site: &Site, rounds: usize) -> Result<()> {
    let servers = [site.peer("floor").await?, site.reference_agent(in_memory()).await?];
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (server, samples) in servers.iter().zip(&mut samples) {
            let (dialer, before) =
                (Dialer::new(site, "load", server.address, Http::One)?, server.process.cpu()?);
            for _ in 0..HANDSHAKES {
                Binding::JsonRpc.echo(&mut dialer.connect().await?).await?;
            }
            samples.push(micros_each(server.process.cpu()? - before, HANDSHAKES));
        }
    }
    let [floor, weave] = samples.map(median);
    println!(
        "A full handshake and one echo, server CPU: Weave {weave:.0} µs, bare {floor:.0} µs, ratio {:.2}",
        weave / floor
    );
    Ok(())
}

/// From the start of the process to its first echo, with a new SQLite file each time.
pub(super) async fn to_ready(site: &Site) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..STARTS {
        let ((config, data), began) = (site.config("server", json!({}))?, Instant::now());
        let server = Server::start(pinned(ours("reference-agent")?).arg(config), Some(data)).await?;
        Binding::JsonRpc
            .echo(&mut Dialer::new(site, "load", server.address, Http::One)?.connect().await?)
            .await?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
        server.kill().await?;
    }
    let slowest = times.iter().copied().fold(0.0, f64::max);
    println!("Start to the first echo: {:.0} ms, and {slowest:.0} ms at worst of {STARTS}", median(times));
    Ok(())
}
