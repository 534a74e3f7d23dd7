//! Callers that each send their next echo as soon as the last is answered.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use crate::{
    connection::{Connection, Dialer},
    echo::{Binding, Echo, Words},
};

pub(crate) const CONNECTIONS: usize = 32;

pub(crate) struct Load {
    pub(crate) connections: Vec<Connection>,
    pub(crate) binding: Binding,
    pub(crate) words: Words,
}

#[derive(Clone, Copy)]
pub(crate) enum Until {
    Elapsed(Duration),
    Sent(usize),
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Of those that were served.
    pub(crate) latencies: Vec<Duration>,
    pub(crate) shed: usize,
    pub(crate) elapsed: Duration,
}

impl Load {
    pub(crate) async fn open(dialer: &Dialer, connections: usize, binding: Binding) -> Result<Self> {
        Ok(Self {
            connections: try_join_all((0..connections).map(|_| dialer.connect())).await?,
            binding,
            words: Words::default(),
        })
    }

    /// Like [`offer`](Self::offer), but every echo must be served.
    pub(crate) async fn run(&mut self, until: Until) -> Result<Tally> {
        let tally = self.offer(until).await?;
        ensure!(tally.shed == 0, "{} echoes were shed", tally.shed);
        Ok(tally)
    }

    pub(crate) async fn offer(&mut self, until: Until) -> Result<Tally> {
        let (began, binding, count) = (Instant::now(), self.binding, self.connections.len());
        let callers = self.connections.drain(..).map(|mut connection| {
            let words = self.words.clone();
            tokio::spawn(async move {
                let mut tally = Tally::default();
                while match until {
                    Until::Elapsed(limit) => began.elapsed() < limit,
                    Until::Sent(total) => tally.served() + tally.shed < total.div_ceil(count),
                } {
                    let sent = Instant::now();
                    match binding.echo_of(&words, &mut connection).await? {
                        Echo::Served => tally.latencies.push(sent.elapsed()),
                        Echo::Shed => tally.shed += 1,
                    }
                }
                anyhow::Ok((connection, tally))
            })
        });
        let mut all = Tally::default();
        for caller in try_join_all(callers.collect::<Vec<_>>()).await? {
            let (connection, tally) = caller?;
            self.connections.push(connection);
            all.latencies.extend(tally.latencies);
            all.shed += tally.shed;
        }
        Ok(Tally { elapsed: began.elapsed(), ..all })
    }
}

impl Tally {
    pub(crate) fn served(&self) -> usize {
        self.latencies.len()
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.served() as f64 / self.elapsed.as_secs_f64()
    }

    pub(crate) fn p99_ms(&self) -> f64 {
        quantile(self.latencies.iter().map(|latency| latency.as_secs_f64() * 1e3), 0.99)
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub(crate) fn micros_each(total: Duration, count: usize) -> f64 {
    total.as_secs_f64() * 1e6 / count as f64
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}
