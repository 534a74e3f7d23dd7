use std::{env, fs, time::Duration};

use serde_json::{Value, json};
use weave::{Config, agent::Outbound};
use weave_dev::DevCa;

use crate::harness::{Server, Spire, eventually, id, succeeds, until};

const POLICY: &str =
    "package weave.authz\n\nallow if input.caller_trust_domain in {\"example.org\", \"partner.example\"}\n";

async fn start(domain: &'static str) -> Spire {
    let spire = Spire::start(domain).await;
    fs::write(spire.path("policy.rego"), POLICY).unwrap();
    spire
}

fn url(spire: &Spire) -> String {
    format!("https://{}", spire.bundle_endpoint)
}

fn federate(spire: &Spire, partner: &Spire) {
    let mut create = spire.command(&["federation", "create", "-trustDomain", partner.domain]);
    create.args(["-bundleEndpointURL", &url(partner), "-bundleEndpointProfile", "https_spiffe"]);
    create.args(["-endpointSpiffeID", &partner.id("/spire/server"), "-trustDomainBundlePath"]);
    succeeds(create.arg(partner.write_bundle("first.pem")));
}

/// The sections of a client in `example.org` that calls the partner's seller.
fn calling(seller: &Server) -> Value {
    let seller = json!({"spiffe_id": "spiffe://partner.example/agent/seller", "address": seller.address});
    json!({"identity": {"allowed_trust_domains": ["partner.example"]}, "peers": {"seller": seller}})
}

async fn caller_seen_by_seller(client: &Outbound) -> Value {
    eventually(async || client.call::<_, Value>("seller", "whoami", &json!({})).await.ok()).await["caller"]
        .take()
}

fn partner_roots(client: &Outbound) -> usize {
    client.identity().bundles().roots(&"partner.example".parse().unwrap()).len()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn two_trust_domains_federate_through_their_bundle_endpoints() {
    let (ours, partner) = tokio::join!(start("example.org"), start("partner.example"));
    federate(&partner, &ours);
    let allowed = json!({"identity": {"allowed_trust_domains": ["example.org"]}});
    let (seller, _) = partner.reference_agent("seller", allowed, &["-federatesWith", &ours.id("")]).await;

    // As the chart does: an entry that federates cannot be made yet, so a plain one gives the SVID.
    let client = ours.client("buyer", calling(&seller), &[]).outbound().await.unwrap();
    let mut federating = ours.entry("/agent/buyer", &env::current_exe().unwrap());
    let user = format!("unix:uid:{}", rustix::process::geteuid().as_raw());
    federating.args(["-selector", &user, "-federatesWith", &partner.id("")]);
    assert!(succeeds(&mut federating).contains("unable to find federated bundle"));
    client.call::<_, String>("seller", "echo", "hello").await.unwrap_err();

    federate(&ours, &partner);
    succeeds(&mut federating);
    assert_eq!(caller_seen_by_seller(&client).await, id("buyer").as_str());

    // Only the endpoint can tell of the partner's next root.
    partner.authority("prepare", None);
    succeeds(&mut ours.command(&["federation", "refresh", "-id", partner.domain]));
    until(|| partner_roots(&client) == 2).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SPIRE; run by cargo xtask interop"]
async fn an_agent_on_pem_files_follows_the_bundle_endpoint_of_spire() {
    let (mut partner, ca) =
        (start("partner.example").await, DevCa::new("example.org".parse().unwrap()).unwrap());
    let files = ca.write_pem(&id("buyer"), Duration::from_secs(3600), &partner.path("")).unwrap();
    succeeds(
        partner.command(&["bundle", "set", "-id", "spiffe://example.org"]).arg("-path").arg(&files.ca_cert),
    );
    let allowed = json!({"identity": {"allowed_trust_domains": ["example.org"]}});
    let (seller, _) =
        partner.reference_agent("seller", allowed, &["-federatesWith", "spiffe://example.org"]).await;

    let mut settings = calling(&seller);
    settings["agent"] =
        json!({"name": "buyer", "trust_domain": "example.org", "data_dir": partner.path("buyer")});
    settings["authorization"] = json!({"policy_files": [partner.path("policy.rego")]});
    settings["identity"] = json!({
        "provider": "mtls-static",
        "certificate_path": files.certificate,
        "private_key_path": files.private_key,
        "ca_cert_path": files.ca_cert,
        "allowed_trust_domains": [partner.domain],
        "federated_bundles": {partner.domain: partner.write_bundle("first.pem")},
        "bundle_endpoints": {partner.domain: {"url": url(&partner), "spiffe_id": partner.id("/spire/server")}},
    });
    let config = Config::from_value(settings).unwrap();
    let client = config.outbound().await.unwrap();
    assert_eq!(caller_seen_by_seller(&client).await, id("buyer").as_str());

    let (old, new) = (partner.authority("show", None), partner.authority("prepare", None));
    until(|| partner_roots(&client) == 2).await;
    partner.authority("activate", Some(&new));
    partner.authority("taint", Some(&old));
    // SPIRE looks every five seconds whether its own SVIDs are from a tainted CA.
    tokio::time::sleep(Duration::from_secs(13)).await;
    partner.authority("revoke", Some(&old));
    until(|| partner_roots(&client) == 1).await;
    assert_eq!(caller_seen_by_seller(&client).await, id("buyer").as_str());

    // The first root is gone, and so is the endpoint: only the saved bundle can verify the seller.
    partner.server = None;
    drop(client);
    assert_eq!(caller_seen_by_seller(&config.outbound().await.unwrap()).await, id("buyer").as_str());
}
