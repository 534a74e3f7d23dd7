//! Whether a feature's cost grows faster than its job: each at a usual size, and at ten times that.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weave::hub::{DecisionQuery, HubClient, Query, RunQuery};

use crate::{
    load::micros_each,
    process::{Server, free_address},
    site::{Site, open},
};

/// CPU time is counted in hundredths of a second.
const ENOUGH: Duration = Duration::from_secs(1);
const RUNS_EACH: usize = 200;

pub(super) async fn run(site: &Site) -> Result<()> {
    println!("| Server CPU, µs | Usual | Ten times | Ratio |\n|---|---|---|---|");
    tasks(site).await?;
    egress(site).await?;
    let [usual, large] = [console(site, 3).await?, console(site, 30).await?];
    for (index, query) in ["agents", "edges", "runs", "decisions"].into_iter().enumerate() {
        row(&format!("The console's {query}, with 3 and 30 busy agents"), [usual[index], large[index]]);
    }
    Ok(())
}

fn row(feature: &str, [usual, large]: [f64; 2]) {
    println!("| {feature} | {usual:.0} | {large:.0} | {:.1} |", large / usual);
}

async fn cpu_each(server: &Server, work: impl AsyncFn() -> Result<()>) -> Result<f64> {
    work().await?;
    let (before, mut count) = (server.process.cpu()?, 0);
    while server.process.cpu()? - before < ENOUGH {
        work().await?;
        count += 1;
    }
    Ok(micros_each(server.process.cpu()? - before, count))
}

async fn tasks(site: &Site) -> Result<()> {
    let server = site.reference_agent(open(json!({}))).await?;
    let worker = site.worker(open(json!({"peers": {"server": {"address": server.address}}}))).await?;
    let (client, _folder) = site.client("load", json!({"worker": {"address": worker.address}})).await?;
    for (feature, capability, usual) in [
        ("A durable workflow of 25 and 250 nodes", "workflow", 25),
        ("A durable task that writes and reads 100 and 1,000 keys of memory", "memory", 100),
    ] {
        let call = async |size: usize| {
            ensure!(client.call::<_, usize>("worker", capability, &size).await? == size, "work was left out");
            Ok(())
        };
        row(
            feature,
            [
                cpu_each(&worker, async || call(usual).await).await?,
                cpu_each(&worker, async || call(usual * 10).await).await?,
            ],
        );
    }
    Ok(())
}

async fn egress(site: &Site) -> Result<()> {
    let (server, upstream, egress) =
        (site.reference_agent(open(json!({}))).await?, site.plain_upstream().await?, free_address()?);
    let section =
        json!({"upstream": format!("http://{}", upstream.address), "egress": egress, "require_token": false});
    let sections = open(json!({"sidecar": section, "peers": {"server": {"address": server.address}}}));
    let (sidecar, http) = (
        site.weave("sidecar", "sidecar", sections).await?,
        weave::client::plain_http::client(false).build()?,
    );
    let echo = async |bytes: usize| {
        let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "x".repeat(bytes)}]});
        let request =
            json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
        let post = http.post(format!("http://{egress}/server/")).header("a2a-version", "1.0").json(&request);
        let reply: Value = post.send().await?.json().await?;
        ensure!(reply["result"]["task"]["artifacts"][0]["parts"] == message["parts"], "that is no echo");
        Ok(())
    };
    let costs = [
        cpu_each(&sidecar, async || echo(50_000).await).await?,
        cpu_each(&sidecar, async || echo(500_000).await).await?,
    ];
    row("An echo of 50 and 500 KB through a sidecar's egress", costs);
    Ok(())
}

/// The console asks the hub, which does the work.
async fn console(site: &Site, count: usize) -> Result<[f64; 4]> {
    let (hub, mut agents) = (site.hub("sqlite").await?, Vec::new());
    let mut peers = json!({"hub": {"address": hub.address}});
    for name in (0..count).map(|number| format!("member-{number}")) {
        let sections = open(json!({"hub": {"address": hub.address}, "tasks": {"store": "memory"}}));
        let agent = site.reference_agent_as(&name, sections).await?;
        peers[&name] = json!({"address": agent.address});
        agents.push((name, agent));
    }
    let (client, _folder) = site.client("load", peers).await?;
    for (name, _) in agents.iter().cycle().take(count * RUNS_EACH) {
        client.call::<_, String>(name, "echo", "hello").await?;
    }
    // Records leave in batches.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let operator = HubClient::new(&client, "hub")?;
    let listed = async |query| {
        // An operator may ask 200 times a second, and be shown 2,000 agents.
        tokio::time::sleep(Duration::from_millis(if query == 0 { 15 } else { 4 })).await;
        let (found, expected) = match query {
            0 => (operator.discover(&Query::default()).await?.agents.len(), count),
            1 => (operator.edges().await?.edges.len(), count),
            2 => (operator.runs(&RunQuery::default()).await?.runs.len(), 50),
            _ => (operator.decisions(&DecisionQuery::default()).await?.decisions.len(), 50),
        };
        ensure!(found >= expected, "query {query} found {found} of {expected}");
        Ok(())
    };
    let mut costs = [0.0; 4];
    for (query, cost) in costs.iter_mut().enumerate() {
        *cost = cpu_each(&hub, async || listed(query).await).await?;
    }
    Ok(costs)
}
