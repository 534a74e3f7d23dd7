use std::{fs, os::unix::fs::symlink, path::Path, sync::Arc, time::Duration};

use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::KeyPair;
use tempfile::TempDir;
use weave_dev::{DevCa, PemPaths};
use weave_identity::{Identity, IdentityError, PemFiles, PemFilesBuilder};

use crate::{
    HOUR, ca, partner,
    pki::{Authority, as_issued, expired},
    planner, until, worker,
};

fn written(ca: &DevCa) -> (PemPaths, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (ca.write_pem(&worker(), HOUR, dir.path()).unwrap(), dir)
}

fn builder(paths: &PemPaths) -> PemFilesBuilder {
    PemFiles::builder(&paths.certificate, &paths.private_key, &paths.ca_cert)
}

async fn load(builder: PemFilesBuilder) -> Identity {
    Identity::new(worker(), Arc::new(builder.load().await.unwrap())).unwrap()
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn root_count(identity: &Identity) -> usize {
    identity.bundles().roots(worker().trust_domain()).len()
}

#[tokio::test]
async fn a_kubernetes_symlink_swap_rotates_the_svid_and_the_bundle() {
    let (old, new, mount) = (ca("example.org"), ca("example.org"), tempfile::tempdir().unwrap());
    let ((paths, first), (_, second)) = (written(&old), written(&new));
    symlink(first.path(), mount.path().join("..data")).unwrap();
    let [certificate, key, bundle] = [paths.certificate, paths.private_key, paths.ca_cert].map(|path| {
        let name = path.file_name().unwrap();
        symlink(Path::new("..data").join(name), mount.path().join(name)).unwrap();
        mount.path().join(name)
    });
    let identity = load(PemFiles::builder(certificate, key, bundle)).await;
    let before = identity.svid().unwrap();

    symlink(second.path(), mount.path().join("..next")).unwrap();
    fs::rename(mount.path().join("..next"), mount.path().join("..data")).unwrap();
    until(&identity, || identity.bundles() == new.bundles()).await;
    identity.verify(identity.svid().unwrap().chain()).unwrap();
    assert!(identity.verify(before.chain()).is_err());
}

#[tokio::test]
async fn a_broken_pair_keeps_the_last_good_svid_while_bundles_still_change() {
    let (paths, _dir) = written(&ca("example.org"));
    let identity = load(builder(&paths)).await;
    let good = identity.svid().unwrap();
    let (next, _next_dir) = written(&ca("example.org"));
    let whole = text(&next.certificate);

    for certificate in [&whole[..whole.len() / 2], "", &whole] {
        fs::write(&paths.certificate, certificate).unwrap();
        let other = ca("example.org");
        fs::copy(&written(&other).0.ca_cert, &paths.ca_cert).unwrap();
        until(&identity, || identity.bundles() == other.bundles()).await;
        assert_eq!(identity.svid().unwrap().chain(), good.chain());
    }
    fs::copy(&next.private_key, &paths.private_key).unwrap();
    until(&identity, || identity.svid().unwrap().chain() != good.chain()).await;
}

#[tokio::test]
async fn an_emptied_damaged_or_removed_bundle_withdraws_that_trust_until_it_returns() {
    let ((paths, dir), partner_ca) = (written(&ca("example.org")), ca("partner.example"));
    let buyer = partner_ca.issue(&partner(), HOUR).unwrap();
    let bundle = partner_ca.write_pem(&partner(), HOUR, dir.path()).unwrap().ca_cert;
    let domain = partner_ca.trust_domain();
    let identity = load(builder(&paths).federated(domain.clone(), &bundle)).await;
    let (identity, whole) = (identity.allow_trust_domains([domain.clone()]), text(&bundle));

    for contents in [Some(""), Some(&whole[..100]), None] {
        contents.map_or_else(|| fs::remove_file(&bundle), |text| fs::write(&bundle, text)).unwrap();
        until(&identity, || identity.verify(buyer.chain()).is_err()).await;
        assert_eq!(root_count(&identity), 1);
        fs::write(&bundle, &whole).unwrap();
        until(&identity, || identity.verify(buyer.chain()).is_ok()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bundle_caught_empty_by_one_read_is_not_withdrawn() {
    let ca = ca("example.org");
    let (paths, dir) = written(&ca);
    let identity = load(builder(&paths)).await;

    // The clock stands still while files are read, so a new SVID marks the end of exactly one read.
    for is_empty in [true, false, true] {
        let mut changes = identity.changes();
        ca.write_pem(&worker(), HOUR, dir.path()).unwrap();
        if is_empty {
            fs::write(&paths.ca_cert, "").unwrap();
        }
        changes.changed().await;
        assert_eq!(root_count(&identity), 1);
    }
    tokio::time::timeout(Duration::from_millis(750), until(&identity, || root_count(&identity) == 0))
        .await
        .unwrap();
}

#[tokio::test]
async fn byte_order_marks_crlf_and_comments_change_nothing() {
    let ((paths, _dir), (second, _second_dir)) = (written(&ca("example.org")), written(&ca("example.org")));
    let clean = load(builder(&paths)).await.svid().unwrap();
    for path in [&paths.certificate, &paths.private_key, &paths.ca_cert, &second.ca_cert] {
        fs::write(path, format!("\u{feff}{}# saved by an editor\n", text(path)).replace('\n', "\r\n"))
            .unwrap();
    }
    fs::write(&paths.ca_cert, text(&paths.ca_cert) + &text(&second.ca_cert)).unwrap();

    let identity = load(builder(&paths)).await;
    assert_eq!(identity.svid().unwrap().chain(), clean.chain());
    assert_eq!(root_count(&identity), 2);
}

#[tokio::test]
async fn sec1_and_pkcs1_keys_load_and_sign() {
    let (root, (paths, _dir)) = (Authority::root(as_issued), written(&ca("example.org")));
    let [ec, rsa] = [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_RSA_SHA256]
        .map(|kind| KeyPair::generate_for(kind).unwrap());
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, ec.serialized_der()).unwrap();
    let sec1: EcPrivateKeyRfc5915Der = pair.private_key().as_der().unwrap();
    // PKCS#8 puts a 26-byte header before an RSA key.
    let pkcs1 = pem("RSA PRIVATE KEY", &rsa.serialized_der()[26..]);
    fs::write(&paths.ca_cert, pem("CERTIFICATE", &root.der())).unwrap();

    for (key, key_pem) in [(ec, pem("EC PRIVATE KEY", sec1.as_ref())), (rsa, pkcs1)] {
        let leaf = root.intermediate(as_issued).leaf_with_key(key, as_issued);
        fs::write(
            &paths.certificate,
            leaf.chain.iter().map(|der| pem("CERTIFICATE", der)).collect::<String>(),
        )
        .unwrap();
        fs::write(&paths.private_key, key_pem).unwrap();
        let identity = load(builder(&paths)).await;
        let svid = identity.svid().unwrap();
        let peer = identity.verify(svid.chain()).unwrap();
        assert_eq!(peer.verify_jws(svid.jws_algorithm(), b"a.b", &svid.sign_jws(b"a.b").unwrap()), Ok(()));
    }
}

#[tokio::test]
async fn a_load_error_names_the_file_and_the_cause() {
    let ca = ca("example.org");
    let (paths, dir) = written(&ca);
    let PemPaths { certificate, private_key: key, ca_cert: bundle, .. } = &paths;
    let stale = ca.write_pem(&planner(), Duration::ZERO, dir.path()).unwrap();
    let [missing, huge, encrypted] = ["missing", "huge", "encrypted"].map(|name| dir.path().join(name));
    fs::write(&huge, "#".repeat(2 << 20)).unwrap();
    fs::write(&encrypted, pem("ENCRYPTED PRIVATE KEY", b"secret")).unwrap();

    for (files, culprit, cause) in [
        (PemFiles::builder(&missing, key, bundle), &*missing, "No such file"),
        (PemFiles::builder(key, key, bundle), key, "no PEM certificate"),
        (PemFiles::builder(bundle, key, bundle), bundle, "not a valid X.509-SVID"),
        (PemFiles::builder(&stale.certificate, &stale.private_key, bundle), &stale.certificate, "expired"),
        (PemFiles::builder(certificate, &stale.private_key, bundle), &stale.private_key, "does not belong"),
        (PemFiles::builder(certificate, &encrypted, bundle), &encrypted, "unencrypted"),
        (PemFiles::builder(certificate, key, &huge), &huge, "larger than"),
        (PemFiles::builder(certificate, key, dir.path()), dir.path(), "not a regular file"),
        (PemFiles::builder(certificate, key, certificate), certificate, "is a CA"),
        (builder(&paths).federated(partner().trust_domain().clone(), &missing), &missing, "No such file"),
        (builder(&paths).federated(ca.trust_domain().clone(), bundle), bundle, "already has a bundle"),
    ] {
        let error = files.load().await.unwrap_err();
        assert!(matches!(&error, IdentityError::File { path, .. } if path == culprit), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// The roots that a bundle file with this text gives, or the error.
fn roots_in(text: impl AsRef<[u8]>) -> Result<usize, String> {
    let (file, domain) = (tempfile::NamedTempFile::new().unwrap(), worker().trust_domain().clone());
    fs::write(&file, text).unwrap();
    let mut bundles = weave_identity::Bundles::default();
    bundles.add_pem_file(domain.clone(), file.path()).map_err(|error| error.to_string())?;
    Ok(bundles.roots(&domain).len())
}

fn two_roots() -> [String; 2] {
    [(); 2].map(|()| pem("CERTIFICATE", &Authority::root(as_issued).der()))
}

#[test]
fn every_root_is_read_however_the_files_were_joined() {
    let [one, two] = two_roots();
    let indented: String = two.lines().map(|line| format!("\t  {line} \n")).collect();
    for joined in [
        format!("{}{two}", one.trim_end()),
        format!("{} {}", one.trim_end(), two.trim_end()),
        format!("{}\u{feff}{two}", one.trim_end()),
        format!("{one}{indented}"),
        format!("{one}{two}").replace('\n', "\r"),
        format!("{one}-----\nsubject=CN = two\n{two}"),
        format!("{one}{}{two}", pem("EC PARAMETERS", b"curve")),
        format!("{one}{}", two.replace("CERTIFICATE", "X509 CERTIFICATE")),
    ] {
        assert_eq!(roots_in(&joined), Ok(2), "{joined}");
    }
    assert_eq!(roots_in([b"# Z\xfcrich\n", one.as_bytes()].concat()), Ok(1));
    let disabled: String = two.lines().map(|line| format!("# {line}\n")).collect();
    assert_eq!(roots_in(format!("{one}{disabled}")), Ok(1));
}

#[test]
fn a_root_that_cannot_be_read_is_an_error_that_names_its_line() {
    let [one, two] = two_roots();
    for rest in [
        &two[..8],
        &two[..20],
        &two[..200],
        &two[..two.len() - 4],
        &two[30..],
        &format!("{}\n{two}", &two[..92]),
        &format!("# a note{two}"),
        &format!("a note{two}"),
        &two.replace("CERTIFICATE", "TRUSTED CERTIFICATE"),
        &two.replace("CERTIFICATE", "PKCS7"),
        &two.replace("-----", "\u{2014}\u{2013}"),
        &two.chars().flat_map(|character| [character, '\0']).collect::<String>(),
    ] {
        let outcome = roots_in(format!("{one}{rest}"));
        assert!(outcome.as_ref().is_err_and(|error| error.contains("line ")), "{rest}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_renewal_that_the_bundle_does_not_verify_waits_for_its_root() {
    let (old, new) = (ca("example.org"), ca("example.org"));
    let ((paths, _dir), (renewal, _other_dir)) = (written(&old), written(&new));
    let identity = load(builder(&paths)).await;
    let first = identity.svid().unwrap().chain().to_vec();
    fs::copy(&renewal.private_key, &paths.private_key).unwrap();
    fs::copy(&renewal.certificate, &paths.certificate).unwrap();
    let add_root =
        |root: &[u8]| fs::write(&paths.ca_cert, [&fs::read(&paths.ca_cert).unwrap(), root].concat()).unwrap();

    // A change of the bundle shows that the files have been read since.
    add_root(two_roots()[0].as_bytes());
    until(&identity, || identity.bundles().roots(worker().trust_domain()).len() == 2).await;
    assert!(identity.svid().unwrap().chain() == first && identity.verify_own().is_ok());
    add_root(&fs::read(&renewal.ca_cert).unwrap());
    until(&identity, || identity.svid().unwrap().chain() != first).await;
    identity.verify_own().unwrap();
}

#[tokio::test]
async fn a_valid_certificate_stays_until_its_successor_begins() {
    let (root, (paths, _dir)) = (Authority::root(as_issued), written(&ca("example.org")));
    let write = |leaf: &crate::pki::Leaf| {
        fs::write(&paths.private_key, leaf.key.serialize_pem()).unwrap();
        fs::write(&paths.certificate, pem("CERTIFICATE", &leaf.chain[0])).unwrap();
    };
    let valid = root.leaf(as_issued);
    write(&valid);
    let identity = load(builder(&paths)).await;

    let begins = time::OffsetDateTime::now_utc().replace_nanosecond(0).unwrap() + Duration::from_secs(5);
    let next = root.leaf(|params| params.not_before = begins);
    for leaf in [&root.leaf(expired), &next] {
        write(leaf);
        // A change of the bundle shows that the files have been read since.
        let other = ca("example.org");
        fs::copy(&written(&other).0.ca_cert, &paths.ca_cert).unwrap();
        until(&identity, || identity.bundles() == other.bundles()).await;
        assert!(identity.svid().unwrap().chain() == valid.chain || begins <= time::OffsetDateTime::now_utc());
    }
    until(&identity, || identity.svid().unwrap().chain() == next.chain).await;
    assert!(begins <= time::OffsetDateTime::now_utc());
}

/// Writes as cert-manager's driver does: a new folder, a swap of `..data`, and the removal of the old folder.
fn write_volume(mount: &Path, leaf: &crate::pki::Leaf, roots: &[&crate::pki::Authority]) {
    let (old, new) = (fs::read_link(mount.join("..data")), tempfile::tempdir_in(mount).unwrap().keep());
    let files = [
        ("tls.crt", String::from_iter(leaf.chain.iter().map(|der| pem("CERTIFICATE", der)))),
        ("tls.key", leaf.key.serialize_pem()),
        ("ca.crt", String::from_iter(roots.iter().map(|root| pem("CERTIFICATE", &root.der())))),
    ];
    files.iter().for_each(|(name, text)| fs::write(new.join(name), text).unwrap());
    symlink(new.file_name().unwrap(), mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    match old {
        Ok(old) => fs::remove_dir_all(mount.join(old)).unwrap(),
        Err(_) => files
            .iter()
            .for_each(|(name, _)| symlink(Path::new("..data").join(name), mount.join(name)).unwrap()),
    }
}

#[tokio::test]
async fn a_volume_of_cert_manager_is_followed_through_a_change_of_ca_with_no_gap() {
    use crate::pki::{Authority, as_issued, uri};

    let (mount, id) = (tempfile::tempdir().unwrap(), "spiffe://example.org/ns/agents/sa/worker");
    let (old, new) = (Authority::root(as_issued), Authority::root(as_issued));
    let [first, second] = [&old, &new].map(|root| {
        root.intermediate(as_issued).leaf(|params| {
            (params.distinguished_name, params.subject_alt_names) =
                (rcgen::DistinguishedName::new(), vec![uri(id)]);
            params.key_usages.push(rcgen::KeyUsagePurpose::KeyEncipherment);
        })
    });
    write_volume(mount.path(), &first, &[&old]);
    let [certificate, key, bundle] = ["tls.crt", "tls.key", "ca.crt"].map(|name| mount.path().join(name));
    let files = PemFiles::builder(certificate, key, bundle).load().await.unwrap();
    let identity = Identity::new(id.parse().unwrap(), std::sync::Arc::new(files)).unwrap();

    for (leaf, roots) in [(&first, &[&old, &new][..]), (&second, &[&old, &new]), (&second, &[&new])] {
        write_volume(mount.path(), leaf, roots);
        until(&identity, || {
            identity.verify_own().unwrap().chain() == leaf.chain && root_count(&identity) == roots.len()
        })
        .await;
    }
    identity.verify(&first.chain).unwrap_err();
}
