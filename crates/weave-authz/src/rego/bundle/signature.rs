//! Verifies a bundle's `.signatures.json`: a JWT that lists a hash of each file.

use std::{collections::BTreeMap, path::PathBuf};

use aws_lc_rs::digest::{self, Context};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use x509_parser::{pem::Pem, prelude::FromDer, x509::SubjectPublicKeyInfo};

use super::{
    archive::{Files, clean},
    contents,
};
use crate::{
    rego::{
        builtins::{json, jwt::Material},
        sources::bounded_bytes,
    },
    remote::ReadSecret,
};

pub(super) const SIGNATURES: &str = ".signatures.json";
const MAX_DEPTH: usize = 128;

/// It is read for each bundle, so it can rotate.
#[derive(Clone)]
pub(super) enum Key {
    Public(PathBuf),
    Secret(ReadSecret),
}

#[derive(Deserialize)]
struct Signatures {
    signatures: [String; 1],
}

#[derive(Deserialize)]
struct Header {
    alg: String,
}

#[derive(Deserialize)]
struct Claims {
    files: Vec<SignedFile>,
    #[serde(default)]
    scope: String,
    iat: Option<u64>,
}

#[derive(Deserialize)]
struct SignedFile {
    name: String,
    hash: String,
    algorithm: String,
}

impl Key {
    pub(super) fn read(&self) -> Result<Vec<Material>, String> {
        let path = match self {
            Self::Secret(read) => return Ok(vec![Material::Secret(read()?.into_bytes())]),
            Self::Public(path) => path,
        };
        let bytes =
            bounded_bytes(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        // Indents, byte-order marks and files joined without a newline are all common.
        let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN", "\n-----BEGIN");
        let text = Vec::from_iter(text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()))
            .join("\n");
        let keys = Pem::iter_from_buffer(text.as_bytes()).map(|block| public_key(&block.ok()?));
        keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty()).ok_or_else(|| {
            format!("{} must hold public keys or certificates in PEM, and no private key", path.display())
        })
    }
}

fn public_key(block: &Pem) -> Option<Material> {
    let info = match &*block.label {
        "RSA PUBLIC KEY" => return Some(Material::Public(block.contents.clone())),
        "PUBLIC KEY" => SubjectPublicKeyInfo::from_der(&block.contents).ok()?.1,
        "CERTIFICATE" => block.parse_x509().ok()?.tbs_certificate.subject_pki,
        _ => return None,
    };
    Some(Material::Public(info.subject_public_key.data.to_vec()))
}

/// The signature of a bundle, not yet verified.
pub(super) struct Signature {
    signed: String,
    algorithm: String,
    bytes: Vec<u8>,
    claims: Claims,
}

impl Signature {
    pub(super) fn of(files: &Files) -> Result<Self, String> {
        let parse = |json| {
            let Signatures { signatures: [token] } = serde_json::from_slice(json).ok()?;
            let (signed, signature) = token.rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self {
                signed: signed.to_owned(),
                algorithm: decoded::<Header>(header)?.alg,
                bytes: BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?,
                claims: decoded(claims)?,
            })
        };
        parse(files.get(SIGNATURES).ok_or("it is not signed")?)
            .ok_or_else(|| format!("{SIGNATURES} must hold one JWT, as `opa build --signing-key` makes it"))
    }

    pub(super) fn signed_at(&self) -> Option<u64> {
        self.claims.iat
    }

    /// Fails unless one of `keys` signed exactly these files.
    pub(super) fn verify(&self, files: &Files, keys: &[Material], scope: &str) -> Result<(), String> {
        let Self { signed, algorithm, bytes, claims } = self;
        // A key verifies only the algorithms of its own kind, so the header cannot make a secret of a public key.
        if !keys.iter().any(|key| key.verifies(algorithm, signed.as_bytes(), bytes)) {
            return Err(format!(
                "its signature is not by our key, or {algorithm:?} does not fit that kind of key"
            ));
        }
        if claims.scope != scope {
            return Err(format!("it is signed for the scope {:?}, not {scope:?}", claims.scope));
        }
        let mut listed = BTreeMap::from_iter(claims.files.iter().map(|file| (clean(&file.name), file)));
        for (path, bytes) in files.iter().filter(|(path, _)| *path != SIGNATURES) {
            listed
                .remove(path)
                .ok_or_else(|| format!("the signature does not cover {path}"))?
                .check(path, bytes)?;
        }
        match listed.keys().next() {
            Some(missing) => Err(format!("{missing:?} was signed, but is not in it")),
            None => Ok(()),
        }
    }
}

fn decoded<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

impl SignedFile {
    fn check(&self, path: &str, bytes: &[u8]) -> Result<(), String> {
        let mut hash = Context::new(match &*self.algorithm {
            "SHA-256" => &digest::SHA256,
            "SHA-384" => &digest::SHA384,
            "SHA-512" => &digest::SHA512,
            other => return Err(format!("{path} is hashed with {other:?}; use SHA-256, SHA-384 or SHA-512")),
        });
        if contents::is_structured(path) {
            hash_document(path, bytes, &mut hash).ok_or_else(|| format!("{path} is malformed"))?;
        } else {
            hash.update(bytes);
        }
        let is_intact = hex::encode(hash.finish()).eq_ignore_ascii_case(&self.hash);
        is_intact.then_some(()).ok_or_else(|| format!("{path} was changed after it was signed"))
    }
}

fn hash_document(path: &str, bytes: &[u8], hash: &mut Context) -> Option<()> {
    if path.ends_with(".yaml") || path.ends_with(".yml") {
        let value = contents::text_of(path, bytes.to_vec()).ok()?.parse_data().ok()?;
        return hash_value(serde_json::from_str(&json::marshal(&value).ok()?).ok()?, 0, hash);
    }
    hash_value(serde_json::from_slice(bytes).ok()?, 0, hash)
}

/// OPA hashes compact JSON with sorted keys. Unlike RFC 8785, it keeps each number as it is written.
fn hash_value(value: &RawValue, depth: usize, hash: &mut Context) -> Option<()> {
    let json = Some(value.get()).filter(|_| depth <= MAX_DEPTH)?;
    let (brackets, members): (&[u8; 2], Vec<(Option<String>, &RawValue)>) = match json.as_bytes().first()? {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            (b"{}", members.into_iter().map(|(key, member)| (Some(key), member)).collect())
        }
        b'[' => {
            (b"[]", serde_json::from_str::<Vec<_>>(json).ok()?.into_iter().map(|it| (None, it)).collect())
        }
        b'"' => return hash_string(&serde_json::from_str::<String>(json).ok()?, hash),
        _ => {
            hash.update(json.as_bytes());
            return Some(());
        }
    };
    hash.update(&brackets[..1]);
    for (index, (key, member)) in members.iter().enumerate() {
        hash.update(if index == 0 { b"" } else { b"," });
        if let Some(key) = key {
            hash_string(key, hash)?;
            hash.update(b":");
        }
        hash_value(member, depth + 1, hash)?;
    }
    hash.update(&brackets[1..]);
    Some(())
}

/// Go escapes these two line ends, and otherwise writes what `serde_json` does.
fn hash_string(text: &str, hash: &mut Context) -> Option<()> {
    let quoted = serde_json::to_string(text).ok()?;
    hash.update(quoted.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029").as_bytes());
    Some(())
}
