//! The gateway against the proxy, and its memory as people come.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use weave_dev::DevIssuer;

use crate::{
    connection::{Connection, Plain},
    echo::{Binding, Echo, Words},
    load::{CONNECTIONS, Load, Until, median, micros_each},
    process::{MIB, Server, free_address},
    site::{Site, id, in_memory},
};

const TURN: Until = Until::Elapsed(Duration::from_secs(3));

pub(super) async fn run(site: &Site, rounds: usize) -> Result<()> {
    let (issuer, listen, mut sections) = (DevIssuer::start([]).await?, free_address()?, in_memory());
    sections["people"] = json!({"gateways": [id("load")?]});
    let agent = site.reference_agent(sections).await?;

    let mut sections = in_memory();
    sections["peers"] = json!({"server": {"address": agent.address}});
    // The proxy has no metrics.
    sections["observability"] = json!({});
    let proxy = site.weave("proxy --listen 127.0.0.1:0 server", "load", sections.clone()).await?;
    let corp = json!({"url": issuer.url(), "audience": DevIssuer::AUDIENCE});
    sections["gateway"] = json!({"listen": listen, "issuers": {"corp": corp}});
    let gateway = site.weave("gateway", "load", sections).await?;

    let through_proxy = Plain { address: proxy.address, prefix: "", token: None };
    let through_gateway = Plain { address: listen, prefix: "/server", token: Some(token(&issuer, 0)) };
    let (mut loads, mut samples) = ([open(&through_proxy).await?, open(&through_gateway).await?], Vec::new());
    for _ in 0..=rounds {
        samples.push([
            cpu_for_a_call(&proxy, &mut loads[0]).await?,
            cpu_for_a_call(&gateway, &mut loads[1]).await?,
        ]);
    }
    // The first round only warms up.
    let of = |figure: fn(&[f64; 2]) -> f64| median(samples[1..].iter().map(figure));
    println!("| One call, with a known token | CPU, µs | ratio |\n|---|---|---|");
    println!("| `weave proxy` | {:.0} | 1.00 |", of(|both| both[0]));
    println!("| `weave gateway` | {:.0} | {:.2} |\n", of(|both| both[1]), of(|both| both[1] / both[0]));

    println!("| People who have called | Gateway, MiB | Agent, MiB |\n|---|---|---|");
    let (mut connection, mut people) = (through_gateway.connect().await?, 0);
    for total in [1, 10_000, 50_000, 100_000, 150_000] {
        for number in std::mem::replace(&mut people, total)..total {
            if let Connection::Plain(_, plain) = &mut connection {
                plain.token = Some(token(&issuer, number));
            }
            while matches!(Binding::JsonRpc.echo_of(&Words::default(), &mut connection).await?, Echo::Shed) {}
        }
        let [gateway, agent] = [gateway.process.resident_bytes()?, agent.process.resident_bytes()?];
        println!("| {total} | {:.0} | {:.0} |", gateway / MIB, agent / MIB);
    }
    Ok(())
}

/// Of a person with five groups, for an hour.
fn token(issuer: &DevIssuer, number: usize) -> String {
    issuer.set_token_lifetime(Duration::from_secs(3600));
    let mut claims = issuer.claims(&format!("00000000-0000-4000-8000-{number:012}"));
    claims["groups"] = json!(["everyone", "support", "support-europe", "on-call", "wiki-editors"]);
    issuer.sign("at+jwt", &claims)
}

async fn open(plain: &Plain) -> Result<Load> {
    let connections = try_join_all((0..CONNECTIONS).map(|_| plain.connect())).await?;
    Ok(Load { connections, binding: Binding::JsonRpc, words: Words::default() })
}

async fn cpu_for_a_call(server: &Server, load: &mut Load) -> Result<f64> {
    let before = server.process.cpu()?;
    let served = load.offer(TURN).await?.served();
    Ok(micros_each(server.process.cpu()? - before, served))
}
