//! The resident memory that waiting approvals add.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use weave_a2a::TaskId;
use weave_tasks::TaskLog;

use crate::{
    Result,
    agent::{Agent, Job},
};

const APPROVALS: usize = 100_000;
const PAGE: usize = 256;
const TIME_TO_PARK: Duration = Duration::from_secs(120);

pub(crate) async fn measure(directory: &Path) -> Result<()> {
    let agent = Agent::start(&directory.join("waiting.db"), Job::AwaitApproval).await?;
    let (before, began) = (mebibytes("VmRSS")?, Instant::now());
    agent.fill(0..APPROVALS).await?;
    let sent = Instant::now();
    while count_parked(&agent).await? < APPROVALS {
        if sent.elapsed() > TIME_TO_PARK {
            return Err("not every task was parked".into());
        }
    }
    let (after, peak) = (mebibytes("VmRSS")?, mebibytes("VmHWM")?);
    println!("{APPROVALS} approvals were requested in {:.0?}", sent - began);
    println!(
        "resident MiB: {before:.1} before, {after:.1} with all parked, {peak:.1} at the peak; {:.1} added\n",
        after - before
    );
    agent.stop().await;
    Ok(())
}

async fn count_parked(agent: &Agent) -> Result<usize> {
    let (mut parked, mut from) = (0, TaskId::from(""));
    loop {
        let heads = agent.store.awaiting_approval(&from, PAGE + 1).await?;
        parked += heads.iter().take(PAGE).filter(|head| head.runner().is_none()).count();
        let Some(next) = heads.get(PAGE) else { return Ok(parked) };
        from = next.id().clone();
    }
}

fn mebibytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")
        .map_err(|error| format!("this needs Linux's /proc: {error}"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kibibytes.ok_or("the process's status lacks a field")?.parse::<f64>()? / 1024.0)
}
