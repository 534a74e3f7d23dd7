//! Callers that ask too much.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use http::{Request, StatusCode};
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use super::{DURATION, MIN_SERVED};
use crate::{
    connection::Dialer,
    echo::{Binding, Echo, JSON, rpc, start},
    load::{CONNECTIONS, Load},
};

/// What the connections can carry.
const MAX_OPEN: usize = CONNECTIONS * 250;

/// Sends at ten times `capacity` whatever the answers, as far as our own core and the open streams allow.
pub(super) async fn overload(dialer: &Dialer, capacity: f64) -> Result<String> {
    let connections = Load::open(dialer, CONNECTIONS, Binding::JsonRpc).await?.connections;
    let (began, mut open, mut answers) = (Instant::now(), JoinSet::new(), Vec::new());
    let mut most_open = 0;
    while began.elapsed() < DURATION {
        let due = (began.elapsed().as_secs_f64() * capacity * 10.0) as usize;
        while answers.len() + open.len() < due && open.len() < MAX_OPEN {
            let mut connection = connections[fastrand::usize(..CONNECTIONS)].share().context("not HTTP/2")?;
            open.spawn(async move { Binding::JsonRpc.echo(&mut connection).await });
        }
        most_open = most_open.max(open.len());
        sleep(Duration::from_millis(2)).await;
        while let Some(answer) = open.try_join_next() {
            answers.push(answer??);
        }
    }
    let served_in_time = answers.iter().filter(|answer| **answer == Echo::Served).count();
    for answer in open.join_all().await {
        answers.push(answer?);
    }
    let served = served_in_time as f64 / DURATION.as_secs_f64() / capacity;
    let shed = answers.iter().filter(|answer| **answer == Echo::Shed).count();
    let happened = format!(
        "with up to {most_open} requests open, {served:.2} of its capacity of {capacity:.0} a second was served, and \
         {shed} shed"
    );
    ensure!(most_open == MAX_OPEN && served >= MIN_SERVED, "only {happened}");
    Ok(happened)
}

pub(super) async fn resets(dialer: &Dialer) -> Result<String> {
    let began = Instant::now();
    let flood = async || {
        let (mut resets, mut connections) = (0, 0);
        while began.elapsed() < DURATION {
            let (mut sender, connection) = h2::client::handshake(dialer.handshake().await?).await?;
            let driving = tokio::spawn(connection);
            connections += 1;
            while began.elapsed() < DURATION && std::future::poll_fn(|cx| sender.poll_ready(cx)).await.is_ok()
            {
                let request = Request::post("https://localhost/").header("content-type", JSON).body(())?;
                let Ok((_, mut stream)) = sender.send_request(request, false) else { break };
                // Lets the headers out, or the reset would only take them back.
                tokio::task::yield_now().await;
                stream.send_reset(h2::Reason::CANCEL);
                resets += 1;
            }
            driving.abort();
        }
        anyhow::Ok((resets, connections))
    };
    let floods = try_join_all((0..CONNECTIONS).map(|_| flood())).await?;
    let (resets, connections) =
        floods.iter().fold((0, 0), |sum, (resets, connections)| (sum.0 + resets, sum.1 + connections));
    Ok(format!("{resets} streams were opened and reset, on {connections} connections"))
}

/// Each asks for a decision that would take minutes.
pub(super) async fn slow_decisions(dialer: &Dialer) -> Result<String> {
    let began = Instant::now();
    let flood = async || {
        let (mut connection, mut refused) = (dialer.connect().await?, 0);
        while began.elapsed() < DURATION {
            let status = connection
                .post("/", JSON, rpc("SendMessage", start("echo", json!({"text": "slow"}))))
                .await?
                .status();
            let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
            ensure!(is_busy, "it was answered {status}");
            refused += 1;
            sleep(Duration::from_millis(50)).await;
        }
        Ok(refused)
    };
    let refused: usize = join_all((0..CONNECTIONS).map(|_| flood())).await.into_iter().sum::<Result<_>>()?;
    Ok(format!("{CONNECTIONS} connections of one caller; {refused} calls were told to try again"))
}
