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
        join_all(issuers.iter().map(|issuer| diagnose(issuer, patience))).await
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
