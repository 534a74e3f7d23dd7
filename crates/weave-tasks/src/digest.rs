use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let digest = digest(&SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// The same whatever the order of members. JCS would not do, since it rounds large integers.
pub(crate) fn of_json(mut value: Value) -> [u8; 32] {
    value.sort_all_objects();
    sha256(&serde_json::to_vec(&value).unwrap_or_default())
}

/// 128 bits of a value's SHA-256 in hex, to tell apart steps that differ only in their input.
pub fn short(value: &Value) -> String {
    hex::encode(&of_json(value.clone())[..16])
}
