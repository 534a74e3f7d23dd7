//! JSON Web Tokens.

use aws_lc_rs::{
    hmac,
    signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm},
};
use regorus::Value;
use x509_parser::{pem::parse_x509_pem, prelude::FromDer, x509::SubjectPublicKeyInfo};

use super::{
    Answer, Builtin, Fault, builtin,
    encoding::base64url,
    json, number, require,
    value::{Kind, array, as_object, at, bytes, compare, kind, list, lossy, object, text},
};

/// How many tokens deep one may be wrapped.
const MAX_NESTING: usize = 8;
const ALGORITHMS: [&str; 13] = [
    "HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384",
    "ES512", "EdDSA",
];

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("io.jwt.decode", 1, |a| decode(&text(&a[0])?, 0)),
    builtin("io.jwt.decode_verify", 2, |a| decode_verify(&a[0], &a[1])),
    builtin("io.jwt.verify_hs256", 2, |a| verify_secret(a, "HS256")),
    builtin("io.jwt.verify_hs384", 2, |a| verify_secret(a, "HS384")),
    builtin("io.jwt.verify_hs512", 2, |a| verify_secret(a, "HS512")),
    builtin("io.jwt.verify_rs256", 2, |a| verify(a, "RS256")),
    builtin("io.jwt.verify_rs384", 2, |a| verify(a, "RS384")),
    builtin("io.jwt.verify_rs512", 2, |a| verify(a, "RS512")),
    builtin("io.jwt.verify_ps256", 2, |a| verify(a, "PS256")),
    builtin("io.jwt.verify_ps384", 2, |a| verify(a, "PS384")),
    builtin("io.jwt.verify_ps512", 2, |a| verify(a, "PS512")),
    builtin("io.jwt.verify_es256", 2, |a| verify(a, "ES256")),
    builtin("io.jwt.verify_es384", 2, |a| verify(a, "ES384")),
    builtin("io.jwt.verify_es512", 2, |a| verify(a, "ES512")),
    builtin("io.jwt.verify_eddsa", 2, |a| verify(a, "EdDSA")),
];

/// Its three parts, still encoded.
struct Token<'a>([&'a str; 3]);

#[derive(PartialEq)]
pub(in crate::rego) enum Material {
    Secret(Vec<u8>),
    Rsa {
        n: Vec<u8>,
        e: Vec<u8>,
    },
    /// A point on a curve, or the public key of a certificate.
    Public(Vec<u8>),
}

/// An empty `alg` or `kid` is one that was not given.
struct Key {
    material: Material,
    alg: String,
    kid: String,
}

impl<'a> Token<'a> {
    fn split(token: &'a str) -> Answer<Self> {
        Vec::from_iter(token.splitn(4, '.')).try_into().map(Self).or(Err(Fault))
    }

    fn part(&self, index: usize) -> Answer<String> {
        Ok(lossy(&base64url(self.0[index].as_bytes())?))
    }

    fn header(&self) -> Answer {
        let header = parse_object(&self.part(0)?)?;
        require(field(&header, "enc").is_none()).map(|()| header)
    }

    /// A header whose known members have the right types.
    fn checked_header(&self) -> Answer {
        let header = self.header()?;
        ["alg", "kid", "typ", "cty"].iter().try_for_each(|name| string(&header, name).map(drop))?;
        if let Some(critical) = field(&header, "crit") {
            require(array(critical)?.first().is_some_and(|first| kind(first) == Kind::String))?;
        }
        Ok(header)
    }

    fn signature(&self) -> Answer<Vec<u8>> {
        base64url(self.0[2].as_bytes())
    }

    /// The key that the header names, or else any that is for the header's algorithm.
    fn is_signed(&self, header: &Value, algorithm: &str, keys: &[Key]) -> Answer<bool> {
        let (message, signature) = (self.0[..2].join("."), self.signature()?);
        let (kid, alg) = (string(header, "kid")?, string(header, "alg")?);
        let signed = |key: &Key| key.material.verifies(algorithm, message.as_bytes(), &signature);
        Ok(match keys.iter().find(|key| !kid.is_empty() && key.kid == kid) {
            Some(named) => signed(named),
            None => keys.iter().any(|key| (key.alg.is_empty() || key.alg == alg) && signed(key)),
        })
    }
}

impl Material {
    pub(in crate::rego) fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        let rsa: Option<&'static RsaParameters> = match algorithm {
            "RS256" => Some(&signature::RSA_PKCS1_2048_8192_SHA256),
            "RS384" => Some(&signature::RSA_PKCS1_2048_8192_SHA384),
            "RS512" => Some(&signature::RSA_PKCS1_2048_8192_SHA512),
            "PS256" => Some(&signature::RSA_PSS_2048_8192_SHA256),
            "PS384" => Some(&signature::RSA_PSS_2048_8192_SHA384),
            "PS512" => Some(&signature::RSA_PSS_2048_8192_SHA512),
            _ => None,
        };
        let by_secret = |hash, secret| hmac::verify(&hmac::Key::new(hash, secret), message, signature);
        let by_key = |scheme: &'static dyn VerificationAlgorithm, key| {
            UnparsedPublicKey::new(scheme, key).verify(message, signature)
        };
        let outcome = match (self, algorithm, rsa) {
            (Self::Secret(secret), "HS256", _) => by_secret(hmac::HMAC_SHA256, secret),
            (Self::Secret(secret), "HS384", _) => by_secret(hmac::HMAC_SHA384, secret),
            (Self::Secret(secret), "HS512", _) => by_secret(hmac::HMAC_SHA512, secret),
            (Self::Rsa { n, e }, _, Some(rsa)) => {
                RsaPublicKeyComponents { n, e }.verify(rsa, message, signature)
            }
            (Self::Public(key), _, Some(rsa)) => by_key(rsa, key),
            (Self::Public(key), "ES256", _) => by_key(&signature::ECDSA_P256_SHA256_FIXED, key),
            (Self::Public(key), "ES384", _) => by_key(&signature::ECDSA_P384_SHA384_FIXED, key),
            (Self::Public(key), "ES512", _) => by_key(&signature::ECDSA_P521_SHA512_FIXED, key),
            (Self::Public(key), "EdDSA", _) => by_key(&signature::ED25519, key),
            _ => return false,
        };
        outcome.is_ok()
    }

    fn into_keys(self) -> Vec<Key> {
        vec![Key { material: self, alg: String::new(), kid: String::new() }]
    }
}

fn field<'v>(object: &'v Value, name: &str) -> Option<&'v Value> {
    at(object, &name.into())
}

/// Empty, if the member is missing.
fn string(object: &Value, name: &str) -> Answer<String> {
    field(object, name).map_or(Ok(String::new()), |value| text(value).map(String::from))
}

fn parse_object(text: &str) -> Answer {
    json::unmarshal(text).and_then(|value| as_object(&value).map(drop).map(|()| value))
}

/// A certificate or a public key in PEM, a JWK, or a set of JWKs.
fn keys(source: &Value) -> Answer<Vec<Key>> {
    let source = text(source)?;
    if let Ok((rest, pem)) = parse_x509_pem(source.as_bytes()) {
        require(rest.is_empty())?;
        let info = match &*pem.label {
            "CERTIFICATE" => pem.parse_x509().or(Err(Fault))?.tbs_certificate.subject_pki,
            "PUBLIC KEY" => SubjectPublicKeyInfo::from_der(&pem.contents).or(Err(Fault))?.1,
            _ => return Err(Fault),
        };
        return Ok(Material::Public(info.subject_public_key.data.to_vec()).into_keys());
    }
    let document = parse_object(&source)?;
    let listed = field(&document, "keys").map_or(Ok(std::slice::from_ref(&document)), array)?;
    let mut keys = listed.iter().map(web_key).collect::<Answer<Vec<_>>>()?;
    keys.retain(|key| key.alg.is_empty() || ALGORITHMS.contains(&&*key.alg));
    Ok(keys)
}

fn web_key(key: &Value) -> Answer<Key> {
    let part = |name| base64url(&bytes(field(key, name).ok_or(Fault)?)?);
    let number =
        |name| part(name).map(|bytes| Vec::from_iter(bytes.into_iter().skip_while(|&byte| byte == 0)));
    let material = match &*string(key, "kty")? {
        "oct" => Material::Secret(part("k")?),
        "RSA" => Material::Rsa { n: number("n")?, e: number("e")? },
        // SEC 1 marks an uncompressed point with a 4.
        "EC" => Material::Public([vec![4], part("x")?, part("y")?].concat()),
        "OKP" => Material::Public(part("x")?),
        _ => return Err(Fault),
    };
    Ok(Key { material, alg: string(key, "alg")?, kid: string(key, "kid")? })
}

fn decode(token: &str, depth: usize) -> Answer {
    let token = Token::split(token)?;
    let (header, payload) = (token.header()?, token.part(1)?);
    if string(&header, "cty")? == "JWT" {
        return require(depth < MAX_NESTING)
            .and_then(|()| decode(payload.trim_matches(['"', '\'']), depth + 1));
    }
    Ok(list([header, parse_object(&payload)?, hex::encode(token.signature()?).into()]))
}

fn verify_secret(operands: &[Value], algorithm: &str) -> Answer {
    let (token, keys) = (text(&operands[0])?, Material::Secret(bytes(&operands[1])?.into()).into_keys());
    Token::split(&token)?.is_signed(&object([]), algorithm, &keys).map(Value::from)
}

fn verify(operands: &[Value], algorithm: &str) -> Answer {
    let token = text(&operands[0])?;
    let token = Token::split(&token)?;
    token.is_signed(&token.checked_header()?, algorithm, &keys(&operands[1])?).map(Value::from)
}

fn decode_verify(token: &Value, constraints: &Value) -> Answer {
    let is_known =
        |name| text(name).is_ok_and(|name| ["cert", "secret", "alg", "iss", "aud", "time"].contains(&&*name));
    require(as_object(constraints)?.keys().all(is_known))?;
    let secret = field(constraints, "secret").map(bytes).transpose()?.filter(|secret| !secret.is_empty());
    let keys = match (field(constraints, "cert"), secret) {
        (Some(source), None) => keys(source)?,
        (None, Some(secret)) => Material::Secret(secret.into()).into_keys(),
        _ => return Err(Fault),
    };
    let [alg, issuer, audience] = ["alg", "iss", "aud"].map(|name| string(constraints, name));
    let (alg, issuer, audience, now) = (alg?, issuer?, audience?, seconds(field(constraints, "time"))?);
    let refused = Ok(list([false.into(), object([]), object([])]));

    let mut encoded = text(token)?.into_owned();
    for _ in 0..MAX_NESTING {
        let token = Token::split(&encoded)?;
        let header = token.checked_header()?;
        let algorithm = string(&header, "alg")?;
        let is_usable =
            !algorithm.is_empty() && (alg.is_empty() || alg == algorithm) && !has_unknown_critical(&header);
        if !is_usable || !token.is_signed(&header, &algorithm, &keys)? {
            return refused;
        }
        encoded = token.part(1)?;
        if !string(&header, "cty")?.eq_ignore_ascii_case("JWT") {
            let claims = parse_object(&encoded)?;
            let holds = (issuer.is_empty() || string(&claims, "iss")? == issuer)
                && is_for(&claims, &audience)
                && is_current(&claims, &now)?;
            return if holds { Ok(list([true.into(), header, claims])) } else { refused };
        }
    }
    Err(Fault)
}

/// The time, from nanoseconds or else from the clock.
fn seconds(nanoseconds: Option<&Value>) -> Answer {
    let nanoseconds = match nanoseconds {
        Some(given) => number::spelling(given).parse::<f64>().ok().filter(|_| kind(given) == Kind::Number),
        None => Some(jiff::Timestamp::now().as_nanosecond() as f64),
    };
    Ok((nanoseconds.filter(|&time| time >= 0.0).ok_or(Fault)? / 1e9).into())
}

fn has_unknown_critical(header: &Value) -> bool {
    let is_known = |name: &Value| ["alg", "kid", "typ", "cty", "crit"].map(Value::from).contains(name);
    let mut critical = field(header, "crit").and_then(|names| array(names).ok()).unwrap_or_default().iter();
    critical.any(|name| !is_known(name) && at(header, name).is_some())
}

/// A token that names an audience is for nobody else, not even for one who asks for none.
fn is_for(claims: &Value, audience: &str) -> bool {
    field(claims, "aud").map_or(audience.is_empty(), |named| {
        array(named).unwrap_or(std::slice::from_ref(named)).contains(&audience.into())
    })
}

fn is_current(claims: &Value, now: &Value) -> Answer<bool> {
    let is_before = |name| {
        let order = |time| require(kind(time) == Kind::Number).map(|()| compare(now, time).is_lt());
        field(claims, name).map(order).transpose()
    };
    Ok(is_before("exp")? != Some(false) && is_before("nbf")? != Some(true))
}
