//! A sidecar's routes for models and tools, against nginx as a plain proxy.

mod nginx;
mod stand_in;

use std::{
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use http::Request;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use self::stand_in::{EVENTS, LARGE_BYTES, LAST_WORD, StandIn, prose};
use super::Options;
use crate::{
    connection::{Connection, Plain},
    load::{CONNECTIONS, median, micros_each},
    process::{Process, free_address},
    site::Site,
};

const TURN: Duration = Duration::from_secs(2);
const FIRST_TOKENS: usize = 50;
/// The path at the stand-in, and that at the egress.
const MODEL: [&str; 2] = ["/v1/chat/completions", "/_models/inhouse/chat/completions"];
const TOOL: [&str; 2] = ["/mcp", "/_mcp/orders"];

/// The same request again and again, to one address.
#[derive(Clone)]
struct Asking {
    address: SocketAddr,
    path: &'static str,
    token: String,
    body: Bytes,
}

pub(super) async fn run(site: &Site, options: &Options) -> Result<()> {
    let (mut stand_in, egress) = (StandIn::start().await?, free_address()?);
    let (nginx, through_nginx) = nginx::start(site, stand_in.address).await?;
    let sidecar = site.weave("sidecar", "server", sections(site, options, stand_in.address, egress)?).await?;
    let (caller, _data) = site.client("load", json!({"server": {"address": sidecar.address}})).await?;
    let mut token_of_task = async |budget: Option<u64>| {
        let call = caller.call::<_, Value>("server", "work", "Go");
        budget.into_iter().fold(call, |call, cents| call.budget(cents)).detach().await?;
        stand_in.token.changed().await?;
        anyhow::Ok(stand_in.token.borrow_and_update().clone())
    };
    let (free, budgeted) = (token_of_task(None).await?, token_of_task(Some(100_000_000)).await?);

    let (short, stream) = (&prose(200), chat("small", &prose(200), true));
    let cases = [
        ("A model's answer".to_owned(), MODEL, &free, chat("small", short, false)),
        (
            format!("A prompt of {} KB", LARGE_BYTES / 1000),
            MODEL,
            &free,
            chat("small", &prose(LARGE_BYTES), false),
        ),
        (format!("A stream of {EVENTS} events"), MODEL, &free, stream.clone()),
        (
            "A model's answer, charged to a budget on SQLite".into(),
            MODEL,
            &budgeted,
            chat("priced", short, false),
        ),
        ("A tool's result".into(), TOOL, &free, tool_call("A-1042")),
        (format!("A tool's result of {} KB", LARGE_BYTES / 1000), TOOL, &free, tool_call("large")),
    ];
    println!("| CPU for a call, µs | nginx | Weave | Ratio |\n|---|---|---|---|");
    for (name, [plain, governed], token, body) in cases {
        if !options.only.is_empty() && !options.only.iter().any(|text| name.contains(text)) {
            continue;
        }
        let theirs = Asking { address: through_nginx, path: plain, token: token.clone(), body };
        let ours = Asking { address: egress, path: governed, ..theirs.clone() };
        let mut samples = Vec::new();
        for _ in 0..=options.rounds {
            samples.push([theirs.cpu_of(Process::of(&nginx)?).await?, ours.cpu_of(sidecar.process).await?]);
        }
        // The first round only warms up.
        let of = |figure: fn(&[f64; 2]) -> f64| median(samples[1..].iter().map(figure));
        println!(
            "| {name} | {:.0} | {:.0} | {:.2} |",
            of(|it| it[0]),
            of(|it| it[1]),
            of(|it| it[1] / it[0])
        );
    }

    println!("\n| To the first token, one call at a time | Median, µs | Added |\n|---|---|---|");
    let mut direct = None;
    for (name, address, path) in [
        ("no proxy", stand_in.address, MODEL[0]),
        ("nginx", through_nginx, MODEL[0]),
        ("Weave", egress, MODEL[1]),
    ] {
        let micros =
            Asking { address, path, token: free.clone(), body: stream.clone() }.first_token().await?;
        println!("| {name} | {micros:.0} | {:.0} |", micros - *direct.get_or_insert(micros));
    }
    Ok(())
}

fn sections(site: &Site, options: &Options, stand_in: SocketAddr, egress: SocketAddr) -> Result<Value> {
    let (policy, key) = (site.path("egress.rego"), site.path("provider.key"));
    fs::write(&policy, include_str!("policy.rego"))?;
    let policy = options.policy.clone().unwrap_or(policy);
    fs::write(&key, "a-key-of-about-the-usual-length-for-a-provider")?;
    Ok(json!({
        "authorization": {"policy_files": [policy]},
        "sidecar": {"upstream": format!("http://{stand_in}"), "egress": egress},
        "ai": {
            "providers": {"inhouse": {"base_url": format!("http://{stand_in}/v1"), "api_key_file": key}},
            "prices": {"inhouse/priced": {"input": 1, "output": 5}},
            "mcp_servers": {"orders": {"url": format!("http://{stand_in}/mcp"), "bearer_token_file": key}},
        },
    }))
}

fn chat(model: &str, question: &str, stream: bool) -> Bytes {
    let turns = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]);
    json!({"model": model, "messages": turns, "max_tokens": 256, "stream": stream}).to_string().into()
}

fn tool_call(order: &str) -> Bytes {
    let call = json!({"name": "read_order", "arguments": {"order": order}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).to_string().into()
}

impl Asking {
    async fn cpu_of(&self, proxy: Process) -> Result<f64> {
        let (began, before) = (Instant::now(), proxy.cpu()?);
        let callers = (0..CONNECTIONS).map(|_| self.clone()).map(|asking| {
            tokio::spawn(async move {
                let (mut connection, mut calls) = (asking.connect().await?, 0);
                while began.elapsed() < TURN {
                    asking.ask(&mut connection).await?;
                    calls += 1;
                }
                anyhow::Ok(calls)
            })
        });
        let calls = try_join_all(callers).await?.into_iter().sum::<Result<usize>>()?;
        Ok(micros_each(proxy.cpu()? - before, calls))
    }

    async fn first_token(&self) -> Result<f64> {
        let (mut connection, mut waits) = (self.connect().await?, Vec::new());
        for _ in 0..FIRST_TOKENS {
            waits.push(self.ask(&mut connection).await?.as_secs_f64() * 1e6);
        }
        Ok(median(waits))
    }

    async fn connect(&self) -> Result<Connection> {
        Plain { address: self.address, prefix: "", token: None }.connect().await
    }

    /// Checks the answer, and gives how long its first piece took.
    async fn ask(&self, connection: &mut Connection) -> Result<Duration> {
        let Connection::Plain(sender, _) = connection else { anyhow::bail!("the connection is not plain") };
        let request = Request::post(self.path)
            .header("host", self.address.to_string())
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2025-11-25");
        sender.ready().await?;
        let began = Instant::now();
        let mut body = sender.send_request(request.body(Full::new(self.body.clone()))?).await?.into_body();
        let first = body.frame().await.context("the answer is empty")??.into_data().unwrap_or_default();
        let wait = began.elapsed();
        let answer = [first, body.collect().await?.to_bytes()].concat();
        let end = String::from_utf8_lossy(&answer[answer.len().saturating_sub(300)..]);
        ensure!(end.contains(LAST_WORD), "a wrong answer: {end}");
        Ok(wait)
    }
}
