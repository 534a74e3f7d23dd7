use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use weave_identity::{Identity, IdentityError, PemFiles};
use x509_parser::{oid_registry as oid, prelude::*};

use crate::{ca, planner};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn certificates_say_they_are_not_for_production_and_have_what_strict_verifiers_need() {
    let ca = ca("example.org");
    let (bundles, svid) = (ca.bundles(), ca.issue(&planner(), MINUTE).unwrap());
    let (_, root) = X509Certificate::from_der(&bundles.roots(ca.trust_domain())[0]).unwrap();
    let (_, leaf) = X509Certificate::from_der(&svid.chain()[0]).unwrap();

    for certificate in [&root, &leaf] {
        assert!(certificate.subject().to_string().contains("NOT FOR PRODUCTION"));
        assert!(certificate.basic_constraints().unwrap().unwrap().critical);
        assert!(certificate.key_usage().unwrap().unwrap().critical);
    }
    assert!(root.get_extension_unique(&oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER).unwrap().is_some());
    assert!(leaf.get_extension_unique(&oid::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER).unwrap().is_some());
}

#[test]
fn an_svid_lives_at_least_as_long_as_asked_and_zero_means_expired() {
    let (ca, before) = (ca("example.org"), SystemTime::now());
    let expiry = ca.issue(&planner(), MINUTE).unwrap().expires_at();
    assert!(before + MINUTE <= expiry && expiry <= SystemTime::now() + MINUTE + Duration::from_secs(1));

    let expired = ca.credentials(&planner(), Duration::ZERO).unwrap();
    assert_eq!(expired.svid().unwrap_err(), IdentityError::Expired(planner()));
    assert!(ca.issue(&planner(), Duration::MAX).unwrap_err().to_string().contains("too long"));
}

#[tokio::test]
async fn written_files_are_private_and_several_ids_share_a_directory() {
    let (ca, dir) = (ca("example.org"), tempfile::tempdir().unwrap());
    let ids = [planner(), "spiffe://example.org/user/planner".parse().unwrap()];
    let written = ids.clone().map(|id| ca.write_pem(&id, MINUTE, &dir.path().join("new")).unwrap());

    for (id, paths) in ids.into_iter().zip(written) {
        assert_eq!(fs::metadata(&paths.private_key).unwrap().permissions().mode() & 0o777, 0o600);
        let files =
            PemFiles::builder(paths.certificate, paths.private_key, paths.ca_cert).load().await.unwrap();
        let identity = Identity::new(id.clone(), Arc::new(files)).unwrap();
        assert_eq!(identity.verify(identity.svid().unwrap().chain()).unwrap().id(), &id);
    }
}
