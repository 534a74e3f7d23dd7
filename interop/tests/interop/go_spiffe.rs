//! go-spiffe reads our development Workload API. Its mutual TLS is tested with the Go SDK and with SPIRE.

use serde_json::json;
use weave_dev::{DevCa, WorkloadServer};

use crate::harness::{Process, id};

#[tokio::test]
#[ignore = "needs Go; run by cargo xtask interop"]
async fn go_spiffe_gets_and_verifies_svids_and_bundles_from_our_server() {
    let [own, partner] =
        ["example.org", "partner.example"].map(|domain| DevCa::new(domain.parse().unwrap()).unwrap());
    let (folder, worker) = (tempfile::tempdir().unwrap(), id("worker"));
    let server = WorkloadServer::builder(own, worker.clone()).federate(&partner);
    let server = server.bind(folder.path().join("api.sock")).await.unwrap();

    let mut go = Process::start(Process::go(&["workload"]).env("SPIFFE_ENDPOINT_SOCKET", server.endpoint()));
    let domains = ["example.org", "partner.example"];
    assert_eq!(go.report().await, json!({"x509": worker, "domains": domains, "jwt": [worker, worker]}));
}
