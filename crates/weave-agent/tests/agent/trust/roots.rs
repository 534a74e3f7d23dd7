//! Roots that end early, or vouch for nobody.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, KeyUsagePurpose, SanType,
    date_time_ymd,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use weave_agent::HealthStatus;
use weave_identity::{Bundles, Credentials, Svid};

use crate::world::{Member, World, id};

struct Root(CertifiedIssuer<'static, KeyPair>);

impl Root {
    fn until(end: SystemTime) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(1970, 1, 1) + end.duration_since(UNIX_EPOCH).unwrap();
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Gives `member` a leaf that outlives this root by centuries.
    fn certify(&self, member: &Member) {
        let (id, key) = (member.identity.id(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, "leaf");
        params.subject_alt_names = vec![SanType::URI(id.as_str().try_into().unwrap())];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        let svid = Svid::from_der(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into()).unwrap();
        let mut bundles = Bundles::default();
        bundles.insert(id.trust_domain().clone(), vec![self.0.der().clone()]);
        member.provider.set(Credentials::new(svid, bundles));
    }
}

#[tokio::test]
async fn leaves_that_outlive_their_root_call_and_relay_while_it_lasts() {
    let (world, root) = (World::new(), Root::until(SystemTime::now() + Duration::from_secs(30 * 60)));
    let members = ["alice", "front", "back"].map(|name| world.member(name));
    members.iter().for_each(|member| root.certify(member));
    let _agents = (members[1].serve().await, members[2].serve().await);
    let caller: String = members[0].outbound().call("front", "relay", "back").await.unwrap();
    assert_eq!(caller, id("front").as_str());
}

#[tokio::test]
async fn an_agent_whose_bundle_verifies_nobody_is_unhealthy() {
    let world = World::new();
    let worker = world.member("worker");
    let agent = worker.serve().await;
    let svid = worker.identity.svid().unwrap();
    let is_unhealthy = async || {
        let health = agent.health().await;
        health.status == HealthStatus::Degraded && health.components["identity"].starts_with("unhealthy")
    };
    for bundles in [Bundles::default(), World::new().ca.bundles()] {
        worker.provider.set(Credentials::new(svid.clone(), bundles));
        assert!(is_unhealthy().await);
    }
    Root::until(SystemTime::now() - Duration::from_secs(60)).certify(&worker);
    assert!(is_unhealthy().await);
    worker.provider.set(Credentials::new(svid, world.ca.bundles()));
    assert_eq!(agent.health().await.status, HealthStatus::Healthy);
}
