//! Finding the primary among a URL's hosts.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use sqlx::postgres::PgConnectOptions;

use super::{
    connections::within,
    tls::{Handshake, Tls},
    tunnel,
    url::{Host, Parameters},
};
use crate::sql::{OpenError, backend::WAIT_LIMIT};

/// For each of several hosts, so that a silent one leaves time for the next.
const HOST_LIMIT: Duration = Duration::from_secs(3);
const DEFAULT_HINT: &str = "a server that is not on loopback is verified: name its CA with sslrootcert, \
    or choose another sslmode";

pub(super) struct Servers {
    hosts: Vec<(Host, Tls)>,
    limit: Duration,
    /// The host to try first: the last that served, or the one after the last that failed.
    first: AtomicUsize,
    /// Whether they are poolers that keep a session for only one transaction.
    pub(super) is_pooled: bool,
}

impl Servers {
    /// Those for queries, and those for what needs a session. They differ only behind a pooler in transaction mode.
    pub(super) fn of(url: &str) -> Result<[Arc<Self>; 2], OpenError> {
        let parameters = Parameters::of(url)?;
        let direct = parameters.direct().map(|direct| Self::new(&direct, false)).transpose()?;
        let usual = Self::new(&parameters, direct.is_some())?;
        Ok([usual.clone(), direct.unwrap_or(usual)])
    }

    fn new(parameters: &Parameters, is_pooled: bool) -> Result<Arc<Self>, OpenError> {
        let secured = |host: Host| Tls::of(parameters, &host).map(|tls| (host, tls));
        let hosts = parameters.hosts()?.into_iter().map(secured).collect::<Result<Vec<_>, _>>()?;
        let limit = if hosts.len() == 1 { WAIT_LIMIT } else { HOST_LIMIT };
        let limit = parameters.connect_timeout()?.unwrap_or(limit).min(WAIT_LIMIT);
        Ok(Arc::new(Self { hosts, limit, first: AtomicUsize::new(0), is_pooled }))
    }

    /// What `open` makes of the first host with which it succeeds. It may connect once with the options it gets.
    pub(super) async fn open<T, F: Future<Output = sqlx::Result<T>>>(
        &self,
        open: impl Fn(PgConnectOptions) -> F,
    ) -> sqlx::Result<T> {
        let (first, count) = (self.first.load(Relaxed), self.hosts.len());
        let mut failures = Vec::new();
        for index in (first..count).chain(0..first) {
            let (host, tls) = &self.hosts[index];
            // Boxed, or the futures of a user's program nest past the compiler's limit.
            let error = match within(self.limit, Box::pin(open_at(host, tls, &open))).await {
                Ok(opened) => {
                    self.first.store(index, Relaxed);
                    return Ok(opened);
                }
                Err(error) => error,
            };
            self.first.store((index + 1) % count, Relaxed);
            let place = if count == 1 { String::new() } else { format!("host {}: ", index + 1) };
            failures.push(format!("{place}{}", describe(error, tls)));
        }
        Err(sqlx::Error::Io(io::Error::other(failures.join("; "))))
    }
}

async fn open_at<T, F: Future<Output = sqlx::Result<T>>>(
    host: &Host,
    tls: &Tls,
    open: impl FnOnce(PgConnectOptions) -> F,
) -> sqlx::Result<T> {
    let (tls, options) = (tls.clone(), host.options.clone());
    let prepared = tokio::task::spawn_blocking(move || tls.prepare(options));
    match prepared.await.map_err(|_| sqlx::Error::WorkerCrashed)?? {
        Handshake::BySqlx(options) => open(*options).await,
        Handshake::ByUs(config) => {
            let address = host.address.as_deref().unwrap_or_default();
            tunnel::through(address, config, host.options.clone(), open).await
        }
    }
}

fn describe(error: sqlx::Error, tls: &Tls) -> String {
    let (problem, is_of_tls) = match error {
        sqlx::Error::Io(error) => (error.to_string(), error.kind() == io::ErrorKind::InvalidData),
        sqlx::Error::Tls(error) => (error.to_string(), true),
        error => (error.to_string(), false),
    };
    if is_of_tls && tls.verifies_by_default { format!("{problem} ({DEFAULT_HINT})") } else { problem }
}
