//! What many rules about other callers, and a large data file, cost an agent.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, Echo},
    load::{CONNECTIONS, Load, Until, median, micros_each},
    process::MIB,
    site::{Site, in_memory},
};

const RULES: [usize; 3] = [10, 200, 2000];
/// A rule about the caller with the number `N`, and the one rule about ours, which reads the message.
const SHAPES: [(&str, &str, &str); 3] = [
    (
        "`allow` by ID and action",
        r#"allow if { input.caller_spiffe_id == "spiffe://example.org/agent/other-N"; input.action == "echo" }"#,
        r#"allow if { input.source_agent.name == "load"; input.arguments != "forbidden" }"#,
    ),
    (
        "`deny` by a pattern",
        r#"deny contains "barred N" if glob.match("spiffe://*/team-N/**", ["/"], input.caller_spiffe_id)"#,
        "allow := true\ndeny contains \"not that\" if input.arguments == \"forbidden\"",
    ),
    (
        "`allow` by the message, then by name",
        r#"allow if { input.communication.message_length < N; input.source_agent.name in {"a-N", "b-N"} }"#,
        r#"allow if { input.arguments != "forbidden"; input.source_agent.name == "load" }"#,
    ),
];
const USERS: usize = 190_000;
const IDLE: Duration = Duration::from_secs(10);

pub(super) async fn rules(site: &Site, rounds: usize) -> Result<()> {
    println!("| CPU for an echo, µs | 10 rules | 200 | 2,000 | Ratio |\n|---|---|---|---|---|");
    for (shape, about_other, about_us) in SHAPES {
        let mut samples = RULES.map(|_| Vec::new());
        for _ in 0..rounds {
            for (count, samples) in RULES.into_iter().zip(&mut samples) {
                let others = (1..count).map(|number| about_other.replace('N', &number.to_string()) + "\n");
                fs::write(
                    site.path("many.rego"),
                    format!("package many\n{}{about_us}", String::from_iter(others)),
                )?;
                let mut sections = in_memory();
                sections["authorization"] = json!({"policy_files": [site.path("many.rego")]});
                let server = site.reference_agent(sections).await?;
                let dialer = Dialer::new(site, "load", server.address, Http::One)?;
                let mut load = Load::open(&dialer, CONNECTIONS, Binding::JsonRpc).await?;
                load.offer(Until::Elapsed(Duration::from_millis(500))).await?;
                let before = server.process.cpu()?;
                let served = load.run(Until::Elapsed(Duration::from_secs(1))).await?.served();
                samples.push(micros_each(server.process.cpu()? - before, served));
            }
        }
        let [few, more, most] = samples.map(median);
        println!("| {shape} | {few:.0} | {more:.0} | {most:.0} | {:.2} |", more.max(most) / few);
    }
    Ok(())
}

pub(super) async fn data_file(site: &Site) -> Result<()> {
    let user = |number: usize| {
        let entry = json!({"roles": ["reader", format!("role-{}", number % 50)], "team": format!("team-{}", number % 900), "badge": number});
        (format!("spiffe://example.org/user/u{number:09}"), entry)
    };
    let mut data = json!({"users": Value::from_iter((0..USERS).map(user)), "grants": {"load": ["echo"]}});
    let path = site.path("large.json");
    fs::write(&path, data.to_string())?;
    let mut sections = in_memory();
    sections["authorization"] = json!({"policy_files": [site.path("policy.rego")], "data_files": [path]});
    let (server, plain) = (site.reference_agent(sections).await?, site.reference_agent(in_memory()).await?);
    sleep(IDLE / 2).await;
    let idle_percent = async |process: crate::process::Process| {
        let before = process.cpu()?;
        sleep(IDLE).await;
        anyhow::Ok((process.cpu()? - before).div_duration_f64(IDLE) * 100.0)
    };
    let (idle, plain_idle) = tokio::try_join!(idle_percent(server.process), idle_percent(plain.process))?;
    let at_rest = server.process.resident_bytes()? / MIB;

    data["grants"]["polite"] = json!(["echo"]);
    fs::write(&path, data.to_string())?;
    let (dialer, changed) = (Dialer::new(site, "polite", server.address, Http::One)?, Instant::now());
    while Binding::JsonRpc.echo(&mut dialer.connect().await?).await.ok() != Some(Echo::Served) {
        ensure!(changed.elapsed() < IDLE, "the change was not adopted");
        sleep(Duration::from_millis(50)).await;
    }
    println!(
        "A data file of {:.0} MB: {at_rest:.0} MiB at rest, {:.0} at the peak of a reload, which takes {:.1} s; \
         {idle:.1}% of a core when idle, and {plain_idle:.1}% without the file",
        fs::metadata(&path)?.len() as f64 / 1e6,
        server.process.peak_bytes()? / MIB,
        changed.elapsed().as_secs_f64(),
    );
    Ok(())
}
