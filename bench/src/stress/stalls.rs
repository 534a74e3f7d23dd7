//! Callers that begin something, and hold it.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::header::CONTENT_TYPE;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::DURATION;
use crate::{
    connection::Dialer,
    echo::{JSON, rpc, start},
    process::Process,
};

const HANDSHAKES: usize = 5000;
const BODIES: usize = 3000;
/// Of the default limit of 4 MiB.
const SENT_OF_BODY: usize = 3 << 20;
const LARGE_BODIES: usize = 300;
const READERS: usize = 200;
const IDLE_CONNECTIONS: usize = 400;
/// Past the longest of the agent's default limits on a stalled caller.
const CLOSED_WITHIN: Duration = Duration::from_secs(15);

pub(super) async fn handshakes(dialer: &Dialer) -> Result<String> {
    let mut stalled = Vec::new();
    for _ in 0..HANDSHAKES {
        let mut socket = TcpStream::connect(dialer.address).await?;
        // The start of a TLS record.
        socket.write_all(&[22, 3, 1, 2, 0, 1]).await?;
        stalled.push(socket);
    }
    await_closing(stalled).await?;
    Ok(format!("{HANDSHAKES} were begun, and the agent closed them all"))
}

pub(super) async fn bodies(dialer: &Dialer) -> Result<String> {
    let head = format!(
        "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: {JSON}\r\ncontent-length: {}\r\n\r\n{{",
        SENT_OF_BODY + 9
    );
    let (mut stalled, most) = (Vec::new(), vec![b' '; SENT_OF_BODY]);
    for index in 0..BODIES {
        let mut stream = dialer.handshake().await?;
        stream.write_all(head.as_bytes()).await?;
        if index < LARGE_BODIES {
            // The agent may refuse it, or stop reading.
            timeout_at(Instant::now() + Duration::from_millis(20), stream.write_all(&most)).await.ok();
        }
        stalled.push(stream);
    }
    await_closing(stalled).await?;
    Ok(format!("{BODIES} never ended, {LARGE_BODIES} of them after 3 MiB, and the agent closed them all"))
}

pub(super) async fn readers(dialer: &Dialer) -> Result<String> {
    let (end, mut unread) = (Instant::now() + DURATION, Vec::new());
    for _ in 0..READERS {
        let request = rpc("SendStreamingMessage", start("count", json!({"data": {"to": 20_000}})));
        let response = dialer.connect().await?.post("/", JSON, request).await?;
        let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
        unread.push((is_stream, response));
    }
    sleep_until(end).await;
    // The rest were refused, as their caller had filled its share of the store.
    let streams = unread.iter().filter(|(is_stream, _)| *is_stream).count();
    ensure!(streams >= READERS / 4, "only {streams} streams were opened");
    Ok(format!("{streams} streams of 20,000 events were never read"))
}

/// Strangers and a verified caller both take what they can get.
pub(super) async fn descriptors(dialer: &Dialer, agent: Process) -> Result<String> {
    let (end, mut strangers, mut verified) = (Instant::now() + DURATION, Vec::new(), Vec::new());
    let mut most = 0;
    while Instant::now() < end && verified.len() < IDLE_CONNECTIONS {
        strangers.push(TcpStream::connect(dialer.address).await?);
        verified.extend(timeout_at(end, dialer.handshake()).await.ok().and_then(Result::ok));
        most = most.max(agent.open_files()?);
        sleep(Duration::from_millis(5)).await;
    }
    ensure!(most >= 250, "the agent never had more than {most} files open");
    sleep_until(end).await;
    Ok(format!(
        "with {most} of 256 descriptors in use, {} sockets were opened and held",
        strangers.len() + verified.len()
    ))
}

async fn await_closing(streams: Vec<impl AsyncRead + Unpin>) -> Result<()> {
    let end = Instant::now() + CLOSED_WITHIN;
    for mut stream in streams {
        ensure!(
            timeout_at(end, stream.read_to_end(&mut Vec::new())).await.is_ok(),
            "a stalled connection stays open"
        );
    }
    Ok(())
}
