//! A gateway's issuers.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use weave_gateway::IssuerSettings;

use super::Diagnosis;
use crate::Config;

impl Config {
    pub(super) async fn diagnose_issuers(&self, patience: Duration) -> Vec<Diagnosis> {
        let issuers = self.gateway().map(|gateway| gateway.issuers).unwrap_or_default();
        let exchanges = issuers.iter().filter(|issuer| issuer.exchange.is_some());
        let (keys, exchanges) = tokio::join!(
            join_all(issuers.iter().map(|issuer| diagnose(issuer, patience))),
            join_all(exchanges.map(|issuer| diagnose_exchange(issuer, patience))),
        );
        keys.into_iter().chain(exchanges).collect()
    }
}

async fn diagnose(issuer: &IssuerSettings, patience: Duration) -> Diagnosis {
    let IssuerSettings { name, url, .. } = issuer;
    let check = format!("issuer {name}");
    let problem = match timeout(patience, issuer.probe()).await {
        Ok(Ok(0)) => format!("{url} publishes no key that can check a signature"),
        Ok(Ok(_)) => return Diagnosis::ok(&check, format!("{url} publishes its keys")),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer came from {url} within {patience:?}"),
    };
    Diagnosis::failed(&check, problem)
        .hint(format!("start the issuer, or correct `gateway.issuers.{name}.url`"))
}

async fn diagnose_exchange(issuer: &IssuerSettings, patience: Duration) -> Diagnosis {
    let IssuerSettings { name, url, .. } = issuer;
    let check = format!("exchange {name}");
    let problem = match timeout(patience, issuer.probe_exchange()).await {
        Ok(Ok(())) => return Diagnosis::ok(&check, format!("{url} takes the client's secret")),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer came from {url} within {patience:?}"),
    };
    Diagnosis::failed(&check, problem).hint(format!(
        "correct the client under `gateway.issuers.{name}.exchange`, and allow it token exchange at the issuer"
    ))
}
