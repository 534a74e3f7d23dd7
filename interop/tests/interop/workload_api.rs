//! The Workload API, between us and the `spiffe` package from PyPI, in both directions.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use weave::identity::{Identity, WorkloadApi};
use weave_dev::{DevCa, WorkloadServer, WorkloadServerBuilder};

use crate::harness::{Process, bytes, id, in_time};

const PARTNER: &str = "partner.example";
const PARTNER_PEER: &str = "spiffe://partner.example/agent/peer";

fn ca(domain: &str) -> DevCa {
    DevCa::new(domain.parse().unwrap()).unwrap()
}

async fn python_client_of(server: WorkloadServerBuilder) -> (Process, WorkloadServer, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let server = server.bind(dir.path().join("api.sock")).await.unwrap();
    (Process::start(Process::python("workload_client.py").arg(server.endpoint())), server, dir)
}

async fn connect(name: &str, endpoint: &str) -> Identity {
    let api = WorkloadApi::builder(id(name)).endpoint(endpoint).connect().await.unwrap();
    Identity::new(id(name), Arc::new(api)).unwrap()
}

fn assert_is_worker(svid: &Value) {
    assert_eq!((&svid["id"], &svid["key_fits"]), (&json!(id("worker").as_str()), &json!(true)));
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn python_gets_an_x509_svid_and_bundles_from_our_server() {
    let (own, partner) = (ca("example.org"), ca(PARTNER));
    let server = WorkloadServer::builder(own.clone(), id("worker")).federate(&partner);
    let (mut python, _server, _dir) = python_client_of(server).await;

    let got = python.ask(json!({"fetch": "x509"})).await;
    assert_is_worker(&got["svid"]);
    let (verifier, _) = own.identity(&id("verifier")).unwrap();
    assert_eq!(verifier.verify(&[bytes(&got["svid"]["leaf"]).into()]).unwrap().id(), &id("worker"));
    for ca in [own, partner] {
        let domain = ca.trust_domain();
        assert_eq!(bytes(&got["bundles"][domain.to_string()][0]), *ca.bundles().roots(domain)[0]);
    }
    assert_eq!(got["bundles_alone"], got["bundles"]);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn python_gets_and_validates_a_jwt_svid_from_our_server() {
    let (mut python, server, _dir) =
        python_client_of(WorkloadServer::builder(ca("example.org"), id("worker"))).await;
    let got = python.ask(json!({"fetch": "jwt", "audience": "ledger"})).await;
    assert_eq!(got["checked_here"], id("worker").as_str());
    assert_eq!(got["checked_by_server"], id("worker").as_str());

    let (identity, token) = (connect("worker", &server.endpoint()).await, got["token"].as_str().unwrap());
    assert_eq!(identity.validate_jwt(token, "ledger").await.unwrap().audiences(), ["ledger"]);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn python_follows_a_rotation_by_our_server() {
    let server = WorkloadServer::builder(ca("example.org"), id("worker")).lifetime(Duration::from_secs(6));
    let (mut python, _server, _dir) = python_client_of(server).await;
    let got = python.ask(json!({"fetch": "rotation"})).await;
    assert_is_worker(&got["before"]);
    assert_is_worker(&got["after"]);
    assert_ne!(got["before"]["leaf"], got["after"]["leaf"]);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn our_client_follows_svids_and_federation_from_a_python_server() {
    let dir = tempfile::tempdir().unwrap();
    let endpoint = format!("unix://{}", dir.path().join("api.sock").display());
    let mut python = Process::start(Process::python("workload_server.py").arg(&endpoint));
    let (other, worker) = (id("other"), id("worker"));
    let mut publish = async |federate: &[&str]| {
        python.ask(json!({"ids": [other.as_str(), worker.as_str()], "federate": federate})).await["leaves"]
            .take()
    };

    let first = publish(&[PARTNER]).await;
    let identity = connect("worker", &endpoint).await.allow_trust_domains([PARTNER.parse().unwrap()]);
    let verify = |leaf: &Value| identity.verify(&[bytes(leaf).into()]).map(|peer| peer.id().to_string());
    assert_eq!(*identity.svid().unwrap().chain()[0], bytes(&first[worker.as_str()]));
    assert_eq!(verify(&first[other.as_str()]).unwrap(), other.as_str());
    assert_eq!(verify(&first[PARTNER_PEER]).unwrap(), PARTNER_PEER);
    assert_eq!(identity.fetch_jwt("ledger").await.unwrap().id(), &worker);

    let mut changes = identity.changes();
    let second = publish(&[]).await;
    in_time(changes.changed()).await;
    assert_ne!(second[worker.as_str()], first[worker.as_str()]);
    assert_eq!(*identity.svid().unwrap().chain()[0], bytes(&second[worker.as_str()]));
    verify(&first[PARTNER_PEER]).expect_err("the partner's bundle is gone");
}
