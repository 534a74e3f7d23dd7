//! Many connections that each send 12 KB of rows as soon as they are answered, whatever the answer.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{DURATION, MIN_SERVED};
use crate::{
    connection::{Connection, Dialer, Http},
    echo::{JSON, count_with, rows, rpc},
    load::CONNECTIONS,
    site::{CROWD, Site},
};

const FLOODING_CONNECTIONS: usize = 1200;
/// Keeps each caller of the crowd, with its four connections, under 50 a second.
const CROWD_INTERVAL: Duration = Duration::from_millis(85);

pub(super) struct Flood {
    connections: Vec<Connection>,
    /// The least time between two requests on a connection.
    interval: Duration,
    /// How many such requests are served in a second when there is no flood.
    capacity: f64,
}

impl Flood {
    pub(super) async fn prepare(site: &Site, address: SocketAddr, is_crowd: bool) -> Result<Self> {
        let usual = Dialer::new(site, "load", address, Http::One)?;
        let few = try_join_all((0..CONNECTIONS).map(|_| usual.connect())).await?;
        let (capacity, _) = send(few, Duration::ZERO, DURATION / 3).await?;
        let crowd =
            (0..CROWD).map(|number| Dialer::new(site, &format!("caller-{number}"), address, Http::One));
        let dialers = if is_crowd { crowd.collect::<Result<_>>()? } else { vec![usual] };
        let dialing = stream::iter(dialers.iter().cycle().take(FLOODING_CONNECTIONS)).map(Dialer::connect);
        let connections = dialing.buffered(CONNECTIONS).try_collect().await?;
        Ok(Self { connections, interval: if is_crowd { CROWD_INTERVAL } else { Duration::ZERO }, capacity })
    }

    pub(super) async fn run(self) -> Result<String> {
        let Self { connections, interval, capacity } = self;
        let (served, shed) = send(connections, interval, DURATION).await?;
        let share = served / capacity;
        let happened =
            format!("{share:.2} of its capacity of {capacity:.0} a second was served, and {shed} shed");
        ensure!(share >= MIN_SERVED, "only {happened}");
        Ok(happened)
    }
}

/// How many a second were served within `time`, and how many were shed.
async fn send(connections: Vec<Connection>, interval: Duration, time: Duration) -> Result<(f64, usize)> {
    let mut request = count_with(rows(12_000), 0);
    request["configuration"] = json!({"historyLength": 0});
    let (request, end) = (Bytes::from(rpc("SendMessage", request)), Instant::now() + time);
    let senders = connections.into_iter().map(|mut connection| {
        let request = request.clone();
        tokio::spawn(async move {
            let (mut served, mut shed) = (0, 0);
            while Instant::now() < end {
                let next = Instant::now() + interval;
                let (head, body) = connection.post("/", JSON, request.clone()).await?.into_parts();
                let body = body.collect().await?.to_bytes();
                if head.headers.contains_key("retry-after") {
                    shed += 1;
                } else {
                    ensure!(String::from_utf8_lossy(&body).contains("COMPLETED"), "a wrong answer: {body:?}");
                    served += usize::from(Instant::now() < end);
                }
                if !interval.is_zero() {
                    sleep_until(next).await;
                }
            }
            Ok((served, shed))
        })
    });
    let counts =
        try_join_all(Vec::from_iter(senders)).await?.into_iter().collect::<Result<Vec<(usize, usize)>>>()?;
    let served: usize = counts.iter().map(|count| count.0).sum();
    Ok((served as f64 / time.as_secs_f64(), counts.iter().map(|count| count.1).sum()))
}
