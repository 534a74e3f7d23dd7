//! `transport`: how other agents are found and called.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::OutboundSettings;
use weave_transport::{ClientSettings, Directory, DnsTemplate};

use super::Naming;
use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, Seconds, choice, section},
};

const DEFAULT_BACKOFF_BASE: Duration = Duration::from_millis(100);
const DEFAULT_BACKOFF_MAX: Duration = Duration::from_secs(30);
const DEFAULT_FAILURE_THRESHOLD: u32 = 5;
const DEFAULT_RECOVERY_TIMEOUT: Duration = Duration::from_secs(1);

choice!(TlsVersion { V13 = "1.3" } refuse {
    "1.2" => "TLS 1.2 is not offered: it sends certificates, and so identities, in the clear; use 1.3",
});
choice!(PeerVerification { Strict = "strict" } refuse {
    "log-only" => "`log-only` is not offered: policy, ownership and audit all rest on a verified peer",
});

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Transport {
    /// Only TLS 1.3 is spoken.
    #[serde(rename = "tls_min_version")]
    _tls_min_version: Option<TlsVersion>,
    /// Peers are always verified.
    #[serde(rename = "peer_verification")]
    _peer_verification: Option<PeerVerification>,
    /// How long a call waits for its result, unless it sets its own limit. Default: 30.
    timeout_seconds: Option<Seconds>,
    /// The address of an agent that has none under `peers`, such as `{name}.agents.svc:8443`.
    dns_template: Option<Parsed<DnsTemplate>>,
    /// The connections that are kept to other agents.
    #[serde(deserialize_with = "section")]
    connection_pool: Pool,
    /// When to stop calling a peer that keeps failing.
    #[serde(deserialize_with = "section")]
    circuit_breaker: Breaker,
    /// How calls that are safe to repeat are repeated.
    #[serde(deserialize_with = "section")]
    retry: Retry,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Pool {
    /// To all peers together. Default: 100.
    max_connections: Option<Count<1, 10_000>>,
    /// How long an unused connection is kept. Default: 60.
    idle_timeout_seconds: Option<Seconds<1000>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Breaker {
    /// Failures in a row that open a peer's circuit. Default: 5.
    failure_threshold: Option<Count>,
    /// How long the circuit stays open before each probe. Default: 1.
    recovery_timeout_seconds: Option<Seconds<1000>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    /// Counting the first. Default: 3.
    max_attempts: Option<Count<1, 10>>,
    /// The longest first pause. Default: 0.1.
    backoff_base_seconds: Option<Seconds<100>>,
    /// The longest pause. Default: 30.
    backoff_max_seconds: Option<Seconds<1000>>,
}

impl Transport {
    pub(crate) fn client_settings(&self) -> ClientSettings {
        let Self { connection_pool: pool, circuit_breaker: breaker, retry, .. } = self;
        let (base, max) = retry.backoff();
        let mut settings = ClientSettings::default().backoff(base, max).breaker(
            breaker.failure_threshold.map_or(DEFAULT_FAILURE_THRESHOLD, |count| count.0),
            breaker.recovery_timeout_seconds.map_or(DEFAULT_RECOVERY_TIMEOUT, |timeout| timeout.0),
        );
        if let Some(limit) = pool.max_connections {
            settings = settings.max_connections(limit.size());
        }
        if let Some(timeout) = pool.idle_timeout_seconds {
            settings = settings.idle_timeout(timeout.0);
        }
        if let Some(attempts) = retry.max_attempts {
            settings = settings.max_attempts(attempts.0);
        }
        settings
    }

    pub(crate) fn outbound_settings(&self) -> OutboundSettings {
        let settings = OutboundSettings::default();
        self.timeout_seconds.iter().fold(settings, |settings, timeout| settings.call_timeout(timeout.0))
    }

    pub(crate) fn has_template(&self) -> bool {
        self.dns_template.is_some()
    }

    /// A directory that lists no peer yet.
    pub(crate) fn directory(&self, own: &Naming) -> Directory {
        match &self.dns_template {
            Some(Parsed(template)) => Directory::default()
                .with_template(template.clone(), own.domain.clone())
                .with_id_template(own.template.clone()),
            None => Directory::default(),
        }
    }

    pub(super) fn validate(&self) -> Checked {
        let (base, max) = self.retry.backoff();
        if base > max {
            let message = format!("must not be above `backoff_max_seconds`, which is {}", max.as_secs_f64());
            return Err(Problem::new("transport.retry.backoff_base_seconds", message));
        }
        Ok(())
    }
}

impl Retry {
    fn backoff(&self) -> (Duration, Duration) {
        (
            self.backoff_base_seconds.map_or(DEFAULT_BACKOFF_BASE, |base| base.0),
            self.backoff_max_seconds.map_or(DEFAULT_BACKOFF_MAX, |max| max.0),
        )
    }
}
