//! What rows of data cost beside the same bytes as text, and what an echo leaves on disk.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use http::StatusCode;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::{
    connection::{Dialer, Http},
    echo::{Binding, JSON, Words, count_with, rows, rpc},
    load::{CONNECTIONS, Load, Until},
    process::MIB,
    site::Site,
};

const LARGE_BYTES: usize = (39 << 20) / 10;
const HOUR_MS: u64 = 3_600_000;

pub(super) async fn memory(site: &Site) -> Result<()> {
    println!("| Peak memory, MiB | As text | As data | Ratio |\n|---|---|---|---|");
    // About as many as a body may have, in the costliest shape.
    let tiny_objects = || Value::from(vec![json!({"a": 1}); 170_000]);
    for (case, caller, count, payload, delay_ms, status) in [
        ("One message of 3.9 MiB of rows", "load", 1, rows(LARGE_BYTES), 0, StatusCode::OK),
        (
            "Eight at once, from a caller that policy denies",
            "stranger",
            8,
            rows(LARGE_BYTES),
            0,
            StatusCode::FORBIDDEN,
        ),
        ("170,000 objects of one member", "load", 1, tiny_objects(), 0, StatusCode::OK),
        (
            "3.9 MiB of those, which is refused",
            "load",
            1,
            vec![json!({"a": 1}); LARGE_BYTES / 8].into(),
            0,
            StatusCode::PAYLOAD_TOO_LARGE,
        ),
        ("200 running tasks with 100 KB of rows each", "load", 200, rows(100_000), HOUR_MS, StatusCode::OK),
    ] {
        let text = "x".repeat(payload.to_string().len());
        let text_status = if status == StatusCode::PAYLOAD_TOO_LARGE { StatusCode::OK } else { status };
        let text = peak(site, caller, count, count_with(text.into(), delay_ms), text_status).await?;
        let data = peak(site, caller, count, count_with(payload, delay_ms), status).await?;
        println!("| {case} | {text:.0} | {data:.0} | {:.1} |", data / text);
    }
    Ok(())
}

/// Of a new agent that is sent `count` of `request` at once.
async fn peak(
    site: &Site,
    caller: &str,
    count: usize,
    mut request: Value,
    status: StatusCode,
) -> Result<f64> {
    let server = site.reference_agent(json!({})).await?;
    let dialer = Dialer::new(site, caller, server.address, Http::One)?;
    request["configuration"] = json!({"returnImmediately": true, "historyLength": 0});
    let request = Bytes::from(rpc("SendMessage", request));
    let send = async |_| {
        let (head, body) = dialer.connect().await?.post("/", JSON, request.clone()).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let has_task = String::from_utf8_lossy(&body).contains(r#""task":"#);
        ensure!(head.status == status && has_task == status.is_success(), "{}: {body:?}", head.status);
        Ok(())
    };
    try_join_all((0..count).map(send)).await?;
    Ok(server.process.peak_bytes()? / MIB)
}

pub(super) async fn disk(site: &Site) -> Result<()> {
    // The policy refuses a message of over 100,000 characters.
    for (text_bytes, echoes) in [(5, 32_000), (96 << 10, 3200)] {
        let server = site.reference_agent(json!({})).await?;
        let dialer = Dialer::new(site, "load", server.address, Http::One)?;
        let mut load = Load::open(&dialer, CONNECTIONS, Binding::JsonRpc).await?;
        load.words = Words { text: "x".repeat(text_bytes).into(), skill: None };
        let served = load.run(Until::Sent(echoes)).await?.served() as u64;
        let [store, audit] = ["tasks.db", "audit"].map(|name| size(server.folder()?, name));
        println!(
            "An echo of {text_bytes} bytes leaves {} bytes in SQLite, and {} in the audit log",
            store? / served,
            audit? / served
        );
    }
    Ok(())
}

/// Of the files whose names start with `prefix`.
fn size(folder: &Path, prefix: &str) -> Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            bytes += entry.metadata()?.len();
        }
    }
    Ok(bytes)
}
