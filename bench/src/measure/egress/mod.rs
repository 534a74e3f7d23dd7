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
    process::{Process, Server, free_address},
    site::Site,
};

const TURN: Duration = Duration::from_secs(2);
const FIRST_TOKENS: usize = 50;
/// The path at the stand-in, and that at the egress.
const MODEL: [&str; 2] = ["/v1/chat/completions", "/_models/inhouse/chat/completions"];
const TOOL: [&str; 2] = ["/mcp", "/_mcp/orders"];
const POLICY: &str = include_str!("policy.rego");

/// A sidecar, with a running task for each connection.
struct Egress {
    address: SocketAddr,
    server: Server,
    tokens: Vec<String>,
}

/// The same request again and again, to one address.
#[derive(Clone)]
struct Asking {
    address: SocketAddr,
    path: &'static str,
    body: Bytes,
}

pub(super) async fn run(site: &Site, options: &Options) -> Result<()> {
    let mut stand_in = StandIn::start().await?;
    let (nginx, through_nginx) = nginx::start(site, stand_in.address).await?;
    let without_denials = Vec::from_iter(POLICY.lines().filter(|line| !line.starts_with("deny"))).join("\n");
    let by_name = Egress::start(site, &mut stand_in, &without_denials, None).await?;
    let reading = Egress::start(site, &mut stand_in, POLICY, None).await?;
    let budgeted = Egress::start(site, &mut stand_in, POLICY, Some(100_000_000)).await?;

    let (answer, stream) = (chat("small", &prose(200), false), chat("priced", &prose(200), true));
    let cases = [
        ("A model's answer, policy by name".to_owned(), MODEL, &by_name, answer.clone()),
        ("A tool's result, policy by name".into(), TOOL, &by_name, tool_call("A-1042")),
        ("A model's answer".into(), MODEL, &reading, answer),
        ("A tool's result".into(), TOOL, &reading, tool_call("A-1042")),
        (format!("A stream of {EVENTS} events"), MODEL, &reading, stream.clone()),
        (
            format!("A prompt of {} KB", LARGE_BYTES / 1000),
            MODEL,
            &reading,
            chat("small", &prose(LARGE_BYTES), false),
        ),
        (format!("A result of {} KB", LARGE_BYTES / 1000), TOOL, &reading, tool_call("large")),
        (
            "An answer that is charged to a budget".into(),
            MODEL,
            &budgeted,
            chat("priced", &prose(200), false),
        ),
        ("A stream that is charged to a budget".into(), MODEL, &budgeted, stream.clone()),
    ];
    println!("| CPU for a call, µs | nginx | Weave | Ratio |\n|---|---|---|---|");
    for (name, [plain, governed], Egress { address, server, tokens }, body) in cases {
        if !options.only.is_empty() && !options.only.iter().any(|text| name.contains(text)) {
            continue;
        }
        let theirs = Asking { address: through_nginx, path: plain, body };
        let ours = Asking { address: *address, path: governed, ..theirs.clone() };
        let mut samples = Vec::new();
        for _ in 0..=options.rounds {
            samples.push([
                theirs.cpu_of(Process::of(&nginx)?, tokens).await?,
                ours.cpu_of(server.process, tokens).await?,
            ]);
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
    for (name, address, path, egress) in [
        ("no proxy", stand_in.address, MODEL[0], &reading),
        ("nginx", through_nginx, MODEL[0], &reading),
        ("Weave", reading.address, MODEL[1], &reading),
        ("Weave, with a budget", budgeted.address, MODEL[1], &budgeted),
    ] {
        let micros = Asking { address, path, body: stream.clone() }.first_token(&egress.tokens[0]).await?;
        println!("| {name} | {micros:.0} | {:.0} |", micros - *direct.get_or_insert(micros));
    }
    Ok(())
}

impl Egress {
    async fn start(site: &Site, stand_in: &mut StandIn, policy: &str, budget: Option<u64>) -> Result<Self> {
        let (address, url) = (free_address()?, format!("http://{}", stand_in.address));
        let (policy_file, key) = (site.path(&format!("{}.rego", address.port())), site.path("provider.key"));
        fs::write(&policy_file, policy)?;
        fs::write(&key, "a-key-of-about-the-usual-length-for-a-provider")?;
        let sections = json!({
            "authorization": {"policy_files": [policy_file]},
            "sidecar": {"upstream": url, "egress": address},
            "ai": {
                "providers": {"inhouse": {"base_url": format!("{url}/v1"), "api_key_file": key}},
                "prices": {"inhouse/priced": {"input": 1, "output": 5}},
                "mcp_servers": {"orders": {"url": format!("{url}/mcp"), "bearer_token_file": key}},
            },
        });
        let server = site.weave("sidecar", "server", sections).await?;
        let (caller, _data) = site.client("load", json!({"server": {"address": server.address}})).await?;
        let mut tokens = Vec::new();
        for _ in 0..CONNECTIONS {
            let call = caller.call::<_, Value>("server", "work", "Go");
            budget.into_iter().fold(call, |call, cents| call.budget(cents)).detach().await?;
            stand_in.token.changed().await?;
            tokens.push(stand_in.token.borrow_and_update().clone());
        }
        Ok(Self { address, server, tokens })
    }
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
    async fn cpu_of(&self, proxy: Process, tokens: &[String]) -> Result<f64> {
        let (began, before) = (Instant::now(), proxy.cpu()?);
        let callers = tokens.iter().map(|token| (self.clone(), token.clone())).map(|(asking, token)| {
            tokio::spawn(async move {
                let (mut connection, mut calls) = (asking.connect().await?, 0);
                while began.elapsed() < TURN {
                    asking.ask(&mut connection, &token).await?;
                    calls += 1;
                }
                anyhow::Ok(calls)
            })
        });
        let calls = try_join_all(callers).await?.into_iter().sum::<Result<usize>>()?;
        Ok(micros_each(proxy.cpu()? - before, calls))
    }

    async fn first_token(&self, token: &str) -> Result<f64> {
        let (mut connection, mut waits) = (self.connect().await?, Vec::new());
        for _ in 0..FIRST_TOKENS {
            waits.push(self.ask(&mut connection, token).await?.as_secs_f64() * 1e6);
        }
        Ok(median(waits))
    }

    async fn connect(&self) -> Result<Connection> {
        Plain { address: self.address, prefix: "", token: None }.connect().await
    }

    /// Checks the answer, and gives how long its first piece took.
    async fn ask(&self, connection: &mut Connection, token: &str) -> Result<Duration> {
        let Connection::Plain(sender, _) = connection else { anyhow::bail!("the connection is not plain") };
        let request = Request::post(self.path)
            .header("host", self.address.to_string())
            .header("authorization", format!("Bearer {token}"))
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
