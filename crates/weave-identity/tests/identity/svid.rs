use jsonwebtoken::{DecodingKey, crypto};
use rcgen::KeyPair;
use weave_identity::{IdentityError, Svid, VerifyError};

use crate::{
    pki::{Authority, as_issued},
    verifier::trusting,
};

#[test]
fn each_kind_of_key_signs_a_jws_that_only_its_own_certificate_verifies() {
    let root = Authority::root(as_issued);
    let identity = trusting(&root, None);
    for (kind, name) in [
        (&rcgen::PKCS_ECDSA_P256_SHA256, "ES256"),
        (&rcgen::PKCS_ECDSA_P384_SHA384, "ES384"),
        (&rcgen::PKCS_ECDSA_P521_SHA512, "ES512"),
        (&rcgen::PKCS_RSA_SHA256, "RS256"),
        (&rcgen::PKCS_ED25519, "EdDSA"),
    ] {
        let [leaf, other] =
            [(); 2].map(|()| root.leaf_with_key(KeyPair::generate_for(kind).unwrap(), as_issued));
        let svid = Svid::from_der(leaf.chain.clone(), leaf.key_der()).unwrap();
        let signature = svid.sign_jws(b"header.payload").unwrap();
        assert_eq!(svid.jws_algorithm(), name);

        let (peer, other) = (identity.verify(&leaf.chain).unwrap(), identity.verify(&other.chain).unwrap());
        assert_eq!(peer.verify_jws(name, b"header.payload", &signature), Ok(()));
        assert_eq!(peer.verify_jws(name, b"header.changed", &signature), Err(VerifyError::Signature));
        assert_eq!(peer.verify_jws(name, b"header.payload", "!"), Err(VerifyError::Signature));
        assert_eq!(other.verify_jws(name, b"header.payload", &signature), Err(VerifyError::Signature));
        for wrong in ["none", "HS256", "PS256", ""] {
            assert_eq!(peer.verify_jws(wrong, b"header.payload", &signature), Err(VerifyError::Algorithm));
        }
    }
}

#[test]
fn another_jose_library_accepts_the_signatures() {
    let root = Authority::root(as_issued);
    for (kind, decoding_key) in [
        (&rcgen::PKCS_ECDSA_P256_SHA256, DecodingKey::from_ec_der as fn(&[u8]) -> DecodingKey),
        (&rcgen::PKCS_ECDSA_P384_SHA384, DecodingKey::from_ec_der),
        (&rcgen::PKCS_RSA_SHA256, DecodingKey::from_rsa_der),
        (&rcgen::PKCS_ED25519, DecodingKey::from_ed_der),
    ] {
        let leaf = root.leaf_with_key(KeyPair::generate_for(kind).unwrap(), as_issued);
        let svid = Svid::from_der(leaf.chain.clone(), leaf.key_der()).unwrap();
        let (signature, key) = (svid.sign_jws(b"a.b").unwrap(), decoding_key(leaf.key.public_key_raw()));
        assert!(crypto::verify(&signature, b"a.b", &key, svid.jws_algorithm().parse().unwrap()).unwrap());
    }
}

#[test]
fn an_svid_needs_a_valid_leaf_and_that_leafs_key() {
    let root = Authority::root(as_issued);
    let (good, bad) = (root.leaf(as_issued), root.leaf(|leaf| leaf.key_usages.clear()));
    let error = |chain: &[_], key| Svid::from_der(chain.to_vec(), key).unwrap_err();
    let garbage = rustls_pki_types::PrivatePkcs8KeyDer::from(vec![1, 2, 3]);

    assert_eq!(error(&good.chain, bad.key_der()), IdentityError::KeyMismatch);
    assert_eq!(error(&good.chain, garbage.into()), IdentityError::UnusableKey);
    assert_eq!(error(&bad.chain, bad.key_der()), IdentityError::InvalidSvid(VerifyError::NoDigitalSignature));
    assert_eq!(error(&[], good.key_der()), IdentityError::InvalidSvid(VerifyError::EmptyChain));
}

#[test]
fn debug_output_holds_no_key() {
    let leaf = Authority::root(as_issued).leaf(as_issued);
    let svid = Svid::from_der(leaf.chain.clone(), leaf.key_der()).unwrap();
    assert_eq!(
        format!("{svid:?}"),
        format!("Svid {{ id: {:?}, expires_at: {:?}, .. }}", svid.id(), svid.expires_at())
    );
}
