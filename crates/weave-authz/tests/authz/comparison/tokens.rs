//! Signed tokens and their keys, for the grammar of the `io.jwt` builtins.

use aws_lc_rs::{
    hmac,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair as _, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fastrand::Rng;
use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};

use super::grammar::Grammar;

/// Defines `token_ALGORITHM` and `key_ALGORITHM` for each algorithm.
pub(super) fn add_to(grammar: &mut Grammar, random: &mut Rng) {
    let mut add = |algorithm: &str, keys: Vec<String>, sign: &dyn Fn(&[u8]) -> Vec<u8>| {
        for _ in 0..24 {
            let header = grammar.write("header", random).replace("ALGORITHM", algorithm);
            let message = format!("{}.{}", encode(header), encode(grammar.write("claims", random)));
            let token = json!(format!("{message}.{}", encode(sign(message.as_bytes()))));
            grammar.add(&format!("token_{algorithm}"), &token.to_string());
        }
        keys.iter().for_each(|key| grammar.add(&format!("key_{algorithm}"), &json!(key).to_string()));
    };

    for (algorithm, hash) in
        [("HS256", hmac::HMAC_SHA256), ("HS384", hmac::HMAC_SHA384), ("HS512", hmac::HMAC_SHA512)]
    {
        let key = hmac::Key::new(hash, "sécret".as_bytes());
        add(algorithm, vec!["sécret".to_owned()], &|message| hmac::sign(&key, message).as_ref().to_vec());
    }

    let pair = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let rsa = RsaKeyPair::from_pkcs8(&pair.serialize_der()).unwrap();
    let modulus = encode(rsa.public_key().modulus().big_endian_without_leading_zero());
    for (algorithm, padding) in [
        ("RS256", &signature::RSA_PKCS1_SHA256),
        ("RS384", &signature::RSA_PKCS1_SHA384),
        ("RS512", &signature::RSA_PKCS1_SHA512),
        ("PS256", &signature::RSA_PSS_SHA256),
        ("PS384", &signature::RSA_PSS_SHA384),
        ("PS512", &signature::RSA_PSS_SHA512),
    ] {
        add(
            algorithm,
            forms(&pair, algorithm, json!({"kty": "RSA", "n": modulus, "e": "AQAB"})),
            &|message| {
                let mut signature = vec![0; rsa.public_modulus_len()];
                rsa.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
                signature
            },
        );
    }

    for (algorithm, curve, kind, scheme) in [
        ("ES256", "P-256", &rcgen::PKCS_ECDSA_P256_SHA256, &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
        ("ES384", "P-384", &rcgen::PKCS_ECDSA_P384_SHA384, &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        ("ES512", "P-521", &rcgen::PKCS_ECDSA_P521_SHA512, &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
    ] {
        let pair = KeyPair::generate_for(kind).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(scheme, &pair.serialize_der()).unwrap();
        let point = &key.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let keys =
            forms(&pair, algorithm, json!({"kty": "EC", "crv": curve, "x": encode(x), "y": encode(y)}));
        add(algorithm, keys, &|message| key.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec());
    }

    let pair = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let key = Ed25519KeyPair::from_pkcs8_maybe_unchecked(&pair.serialize_der()).unwrap();
    let keys = forms(&pair, "EdDSA", json!({"kty": "OKP", "crv": "Ed25519", "x": encode(key.public_key())}));
    add("EdDSA", keys, &|message| key.sign(message).as_ref().to_vec());
}

/// A public key in each form that the verifiers take.
fn forms(pair: &KeyPair, algorithm: &str, web_key: Value) -> Vec<String> {
    let set = |kid: &str, algorithm: &str| {
        let mut key = web_key.clone();
        (key["kid"], key["alg"]) = (kid.into(), algorithm.into());
        json!({"keys": [key]}).to_string()
    };
    let certificate = CertificateParams::default().self_signed(pair).unwrap().pem();
    vec![pair.public_key_pem(), certificate, web_key.to_string(), set("one", algorithm), set("two", "RS384")]
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}
