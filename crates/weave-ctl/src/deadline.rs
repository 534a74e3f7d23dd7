//! `--timeout`: one limit over all that a command waits for.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use weave::{Config, SetupError, agent::Outbound};

use crate::{
    call_errors,
    failure::{Failure, Kind},
    progress,
};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    at: Instant,
    timeout: Duration,
}

/// The flag of a command that expects a prompt answer.
#[derive(clap::Args)]
pub(crate) struct Timeout {
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
}

impl Timeout {
    pub(crate) fn start(&self) -> Deadline {
        Deadline::after(self.timeout)
    }
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout, timeout }
    }

    pub(crate) fn remaining(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// Waits for the config's identity, and for its hub to say who is suspended.
    pub(crate) async fn outbound(self, config: &Config) -> Result<Outbound, Failure> {
        if config.hub_id().is_none() {
            return self.identified(config.outbound()).await;
        }
        let setup = timeout_at(self.at, config.outbound());
        Ok(progress::during("waiting for an identity and the hub", setup).await.map_err(|_| {
            let problem = format!("no identity, or no answer from the hub, within {:?}", self.timeout);
            Failure::new(Kind::Unreachable, problem).hint("`weave doctor` tries both")
        })??)
    }

    /// Bounds a set-up whose only wait is for an identity.
    pub(crate) async fn identified<T>(
        self,
        setup: impl Future<Output = Result<T, SetupError>>,
    ) -> Result<T, Failure> {
        Ok(progress::during("waiting for an identity", timeout_at(self.at, setup))
            .await
            .map_err(|_| call_errors::no_identity_within(self.timeout))??)
    }

    pub(crate) async fn bound<T, E: Into<Failure>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        timeout_at(self.at, work)
            .await
            .map_err(|_| call_errors::no_result_within(self.timeout))?
            .map_err(Into::into)
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|timeout| !timeout.is_zero() && *timeout <= LONGEST_TIMEOUT)
        .ok_or("expected a number of seconds, above zero and at most a year")
}
