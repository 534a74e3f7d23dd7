//! Hashes and HMACs, in hex.

use ::hmac::{Hmac, KeyInit, Mac};
use aws_lc_rs::{constant_time::verify_slices_are_equal, digest, hmac};
use md5::{Digest, Md5};
use regorus::Value;

use super::{Answer, Builtin, Fault, builtin, value::bytes};

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("crypto.md5", 1, |a| in_hex(Md5::digest(bytes(&a[0])?))),
    builtin("crypto.sha1", 1, |a| in_hex(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &bytes(&a[0])?))),
    builtin("crypto.sha256", 1, |a| in_hex(digest::digest(&digest::SHA256, &bytes(&a[0])?))),
    builtin("crypto.hmac.md5", 2, |a| {
        let keyed = Hmac::<Md5>::new_from_slice(&bytes(&a[1])?).or(Err(Fault))?;
        in_hex(keyed.chain_update(bytes(&a[0])?).finalize().into_bytes())
    }),
    builtin("crypto.hmac.sha1", 2, |a| sign(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, a)),
    builtin("crypto.hmac.sha256", 2, |a| sign(hmac::HMAC_SHA256, a)),
    builtin("crypto.hmac.sha512", 2, |a| sign(hmac::HMAC_SHA512, a)),
    builtin("crypto.hmac.equal", 2, |a| {
        Ok(verify_slices_are_equal(&bytes(&a[0])?, &bytes(&a[1])?).is_ok().into())
    }),
];

fn sign(algorithm: hmac::Algorithm, operands: &[Value]) -> Answer {
    in_hex(hmac::sign(&hmac::Key::new(algorithm, &bytes(&operands[1])?), &bytes(&operands[0])?))
}

fn in_hex(digest: impl AsRef<[u8]>) -> Answer {
    Ok(hex::encode(digest).into())
}
