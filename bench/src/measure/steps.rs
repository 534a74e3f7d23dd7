//! Durable steps beside those of DBOS, each on one core, with every commit synced.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, Words},
    load::{Load, Until, median},
    postgres::Postgres,
    process::pinned,
    site::{Site, provided},
    worker::STEPS,
};

const AT_ONCE: usize = 128;
const TIME: Duration = Duration::from_secs(2);

pub(super) async fn run(site: &Site, rounds: usize) -> Result<()> {
    println!("| Store | Steps a second | DBOS | Ratio | One step, ms | DBOS |\n|---|---|---|---|---|---|");
    let postgres = Postgres::new(&[crate::LOAD_CORE]).await?;
    let (url, file) = (postgres.url(postgres.port), format!("sqlite:///{}", site.path("dbos.db").display()));
    for (name, store, theirs) in [("SQLite", "sqlite", &file), ("PostgreSQL", &url, &url)] {
        let mut samples = [const { Vec::new() }; 4];
        for _ in 0..rounds {
            let rates = [ours(site, store).await?, dbos(theirs).await?].concat();
            samples.iter_mut().zip(rates).for_each(|(samples, rate)| samples.push(rate));
        }
        let [alone, most, their_alone, their_most] = samples.map(median);
        let (ratio, ms, their_ms) = (most / their_most, 1e3 / alone, 1e3 / their_alone);
        println!("| {name} | {most:.0} | {their_most:.0} | {ratio:.1} | {ms:.2} | {their_ms:.2} |");
    }
    Ok(())
}

/// Steps a second, one task at a time and many at once.
async fn ours(site: &Site, store: &str) -> Result<[f64; 2]> {
    let server = site.worker(json!({"tasks": {"store": store}})).await?;
    let dialer = Dialer::new(site, "load", server.address, Http::One)?;
    let rate = async |connections| {
        let mut load = Load::open(&dialer, connections, Binding::JsonRpc).await?;
        load.words = Words { skill: Some("steps"), ..Words::default() };
        load.run(Until::Elapsed(TIME / 4)).await?;
        anyhow::Ok(load.run(Until::Elapsed(TIME)).await?.per_second() * STEPS as f64)
    };
    Ok([rate(1).await?, rate(AT_ONCE).await?])
}

async fn dbos(url: &str) -> Result<[f64; 2]> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../interop/python/steps/dbos_steps.py");
    let settings = json!({"steps": STEPS, "seconds": TIME.as_secs(), "threads": [1, AT_ONCE / 8, AT_ONCE]});
    let mut python = pinned(provided("WEAVE_TEST_PYTHON_STEPS")?);
    let output =
        python.arg("-B").arg(script).arg(settings.to_string()).env("DATABASE_URL", url).output().await?;
    ensure!(output.status.success(), "DBOS failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
