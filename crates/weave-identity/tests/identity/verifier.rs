use std::{sync::Arc, time::SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa,
    KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign, KeyEncipherment},
    SanType,
};
use time::OffsetDateTime;
use weave_dev::ManualProvider;
use weave_id::ParseError;
use weave_identity::{Bundles, Credentials, Identity, VerifyError};

use crate::{
    HOUR, ca,
    oracle::Oracle,
    partner,
    pki::{Authority, Leaf, as_issued, expired, uri},
    planner, worker,
};

type Bend = fn(&mut CertificateParams);

/// Our verifier and the oracle, with the same two bundles.
struct Verifiers {
    root: Authority,
    partner_root: Authority,
    identity: Identity,
    oracle: Oracle,
}

impl Verifiers {
    async fn new() -> Self {
        let (root, partner_root) = (Authority::root(as_issued), Authority::root(as_issued));
        let allowed = ["partner.example", "unknown.example"].map(|domain| domain.parse().unwrap());
        let identity = trusting(&root, Some(&partner_root)).allow_trust_domains(allowed);
        Self { oracle: Oracle::trusting(&root, partner_root.der()).await, root, partner_root, identity }
    }

    #[track_caller]
    fn verdict(&self, leaf: &Leaf) -> Result<String, VerifyError> {
        let ours = self.identity.verify(&leaf.chain).map(|peer| peer.id().to_string());
        assert_eq!(ours.is_ok(), self.oracle.accepts(leaf), "spiffe-rustls disagrees with {ours:?}");
        ours
    }

    #[track_caller]
    fn assert_untrusted(&self, leaf: &Leaf) {
        let verdict = self.verdict(leaf);
        assert!(matches!(verdict, Err(VerifyError::Untrusted { .. })), "{verdict:?}");
    }
}

pub(crate) fn trusting(root: &Authority, partner_root: Option<&Authority>) -> Identity {
    let mut bundles = Bundles::default();
    bundles.insert(planner().trust_domain().clone(), vec![root.der()]);
    bundles.insert(partner().trust_domain().clone(), partner_root.map(Authority::der).into_iter().collect());
    let credentials = Credentials::new(ca("example.org").issue(&planner(), HOUR).unwrap(), bundles);
    Identity::new(planner(), Arc::new(ManualProvider::new(credentials))).unwrap()
}

fn named(id: &str) -> impl FnOnce(&mut CertificateParams) {
    move |params| params.subject_alt_names = vec![uri(id)]
}

fn dns_name() -> SanType {
    SanType::DnsName("worker.internal".try_into().unwrap())
}

#[tokio::test]
async fn a_chain_that_keeps_every_rule_gives_its_id() {
    let verifiers = Verifiers::new().await;
    let root = &verifiers.root;
    let mut with_root = root.leaf(as_issued);
    with_root.chain.push(root.der());
    for leaf in [
        root.leaf(as_issued),
        root.leaf(|params| params.extended_key_usages.clear()),
        root.leaf(|params| params.subject_alt_names.push(dns_name())),
        root.leaf(|params| params.key_usages.push(KeyEncipherment)),
        root.intermediate(as_issued).intermediate(as_issued).leaf(as_issued),
        with_root,
    ] {
        assert_eq!(verifiers.verdict(&leaf), Ok(worker().to_string()));
    }
}

#[tokio::test]
async fn a_leaf_that_breaks_one_rule_is_refused_for_that_rule() {
    let verifiers = Verifiers::new().await;
    let cases: [(Bend, VerifyError); 16] = [
        (|leaf| leaf.subject_alt_names.clear(), VerifyError::UriCount(0)),
        (|leaf| leaf.subject_alt_names = vec![dns_name()], VerifyError::UriCount(0)),
        (|leaf| leaf.subject_alt_names.push(uri(planner().as_str())), VerifyError::UriCount(2)),
        (|leaf| leaf.subject_alt_names.push(uri("https://example.org/")), VerifyError::UriCount(2)),
        (|leaf| named("https://example.org/a")(leaf), VerifyError::InvalidId(ParseError::Scheme)),
        (|leaf| named("spiffe://example.org/a/../b")(leaf), VerifyError::InvalidId(ParseError::PathSegment)),
        (|leaf| named("spiffe://example.org")(leaf), VerifyError::NoPath),
        (|leaf| leaf.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), VerifyError::LeafIsAuthority),
        (|leaf| leaf.key_usages.push(KeyCertSign), VerifyError::LeafIsAuthority),
        (|leaf| leaf.key_usages.push(CrlSign), VerifyError::LeafIsAuthority),
        (|leaf| leaf.key_usages.clear(), VerifyError::NoDigitalSignature),
        (|leaf| leaf.key_usages = vec![KeyEncipherment], VerifyError::NoDigitalSignature),
        (|leaf| leaf.extended_key_usages = vec![ClientAuth], VerifyError::ExtendedKeyUsage),
        (|leaf| leaf.extended_key_usages = vec![ServerAuth], VerifyError::ExtendedKeyUsage),
        (expired, VerifyError::Expired),
        (|leaf| leaf.not_before = OffsetDateTime::now_utc() + HOUR / 2, VerifyError::NotYetValid),
    ];
    for (bend, error) in cases {
        assert_eq!(verifiers.verdict(&verifiers.root.leaf(bend)), Err(error));
    }
}

#[tokio::test]
async fn an_intermediate_must_be_a_current_ca_that_may_sign_certificates() {
    let verifiers = Verifiers::new().await;
    let bends: [Bend; 3] = [
        |issuer| issuer.is_ca = IsCa::ExplicitNoCa,
        |issuer| issuer.key_usages = vec![DigitalSignature],
        |issuer| issuer.extended_key_usages = vec![ClientAuth],
    ];
    for bend in bends {
        verifiers.assert_untrusted(&verifiers.root.intermediate(bend).leaf(as_issued));
    }
    let last_ca =
        verifiers.root.intermediate(|issuer| issuer.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    verifiers.assert_untrusted(&last_ca.intermediate(as_issued).leaf(as_issued));
    assert_eq!(
        verifiers.verdict(&verifiers.root.intermediate(expired).leaf(as_issued)),
        Err(VerifyError::Expired)
    );
}

#[tokio::test]
async fn a_chain_without_a_valid_path_to_the_bundle_is_refused() {
    let verifiers = Verifiers::new().await;
    let stranger = Authority::root(as_issued);
    let mut brings_own_root = stranger.leaf(as_issued);
    brings_own_root.chain.push(stranger.der());
    let mut lacks_intermediate = verifiers.root.intermediate(as_issued).leaf(as_issued);
    lacks_intermediate.chain.pop();
    let mut unknown = CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
    unknown.set_criticality(true);
    let unknown_extension = verifiers.root.leaf(|leaf| leaf.custom_extensions.push(unknown));

    for leaf in [stranger.leaf(as_issued), brings_own_root, lacks_intermediate, unknown_extension] {
        verifiers.assert_untrusted(&leaf);
    }
}

#[tokio::test]
async fn a_chain_is_checked_against_the_bundle_of_its_own_domain_only() {
    let verifiers = Verifiers::new().await;
    let buyer = verifiers.partner_root.leaf(named(partner().as_str()));
    assert_eq!(verifiers.verdict(&buyer), Ok(partner().to_string()));

    verifiers.assert_untrusted(&verifiers.partner_root.leaf(named(worker().as_str())));
    verifiers.assert_untrusted(&verifiers.root.leaf(named(partner().as_str())));
    let without_bundle = verifiers.root.leaf(named("spiffe://unknown.example/agent/a"));
    assert_eq!(
        verifiers.verdict(&without_bundle),
        Err(VerifyError::NoBundle("unknown.example".parse().unwrap()))
    );
}

#[tokio::test]
async fn an_intermediate_without_key_usage_is_refused_though_spiffe_rustls_takes_it() {
    let verifiers = Verifiers::new().await;
    let leaf = verifiers.root.intermediate(|issuer| issuer.key_usages.clear()).leaf(as_issued);
    assert!(matches!(verifiers.identity.verify(&leaf.chain), Err(VerifyError::Untrusted { .. })));
    assert!(verifiers.oracle.accepts(&leaf));
}

#[test]
fn holding_a_bundle_does_not_admit_its_domain() {
    let partner_root = Authority::root(as_issued);
    let identity = trusting(&Authority::root(as_issued), Some(&partner_root));
    let error = identity.verify(&partner_root.leaf(named(partner().as_str())).chain).unwrap_err();
    assert_eq!(error, VerifyError::DomainNotAllowed(partner().trust_domain().clone()));
}

#[test]
fn a_root_counts_unless_it_has_expired_or_says_it_may_not_sign() {
    let verify = |bend: Bend| {
        let root = Authority::root(bend);
        trusting(&root, None).verify(&root.leaf(as_issued).chain).map(drop)
    };
    assert_eq!(verify(|root| root.key_usages.clear()), Ok(()));
    for bend in
        [expired, |root| root.is_ca = IsCa::ExplicitNoCa, |root| root.key_usages = vec![CrlSign]] as [Bend; 3]
    {
        assert_eq!(verify(bend), Err(VerifyError::NoBundle(worker().trust_domain().clone())));
    }
}

#[test]
fn a_peer_expires_with_the_first_certificate_on_its_path() {
    let soon = (OffsetDateTime::now_utc() + HOUR / 4).replace_nanosecond(0).unwrap();
    for short_lived in ["root", "intermediate", "leaf"] {
        let bend = |name| {
            move |params: &mut CertificateParams| {
                if name == short_lived {
                    params.not_after = soon;
                }
            }
        };
        let root = Authority::root(bend("root"));
        let leaf = root.intermediate(bend("intermediate")).leaf(bend("leaf"));
        assert_eq!(trusting(&root, None).verify(&leaf.chain).unwrap().expires_at(), SystemTime::from(soon));
    }
}

#[test]
fn a_certificate_is_refused_from_the_moment_it_expires() {
    let root = Authority::root(as_issued);
    let identity = trusting(&root, None);
    let leaf = root.leaf(|leaf| leaf.not_after = OffsetDateTime::now_utc());
    assert_eq!(identity.verify(&leaf.chain).unwrap_err(), VerifyError::Expired);
}

#[test]
fn empty_overlong_and_damaged_chains_are_refused() {
    let root = Authority::root(as_issued);
    let (identity, leaf) = (trusting(&root, None), root.leaf(as_issued).chain.remove(0));
    assert_eq!(identity.verify(&[]).unwrap_err(), VerifyError::EmptyChain);
    assert_eq!(identity.verify(&vec![leaf.clone(); 9]).unwrap_err(), VerifyError::ChainTooLong(8));
    assert_eq!(identity.verify(&[[&leaf[..], &[0]].concat().into()]).unwrap_err(), VerifyError::Malformed);
    for position in 0..leaf.len() {
        let mut damaged = leaf.to_vec();
        damaged[position] ^= 1;
        assert!(identity.verify(&[damaged.into()]).is_err(), "byte {position} changed");
        assert!(identity.verify(&[leaf[..position].into()]).is_err(), "cut at {position}");
    }
}
