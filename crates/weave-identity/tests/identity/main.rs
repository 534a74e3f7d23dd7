#![cfg(test)]
//! Tests of the providers and the verifier.

#[cfg(feature = "bundle-endpoint")]
mod bundle_endpoint;
mod identity;
mod name_constraints;
mod oracle;
mod pem_files;
mod pki;
mod scripted_api;
mod svid;
mod verifier;
#[cfg(feature = "workload-api")]
mod workload_api;

use std::time::Duration;

use weave_dev::DevCa;
use weave_id::SpiffeId;
use weave_identity::Identity;

const HOUR: Duration = Duration::from_secs(60 * 60);
const PATIENCE: Duration = Duration::from_secs(30);

fn ca(domain: &str) -> DevCa {
    DevCa::new(domain.parse().unwrap()).unwrap()
}

fn planner() -> SpiffeId {
    "spiffe://example.org/agent/planner".parse().unwrap()
}

fn worker() -> SpiffeId {
    "spiffe://example.org/agent/worker".parse().unwrap()
}

fn partner() -> SpiffeId {
    "spiffe://partner.example/agent/buyer".parse().unwrap()
}

/// Looks again only when told of a change, so a change that goes unannounced fails the test.
async fn until(identity: &Identity, condition: impl Fn() -> bool) {
    let mut changes = identity.changes();
    let waiting = async {
        while !condition() {
            changes.changed().await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}
