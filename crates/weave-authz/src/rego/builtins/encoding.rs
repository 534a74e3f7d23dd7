//! Base64, hex and URL queries.

use std::collections::BTreeMap;

use base64::{
    Engine,
    alphabet::{self, Alphabet},
    engine::{GeneralPurpose, general_purpose},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin, require,
    value::{as_object, bytes, entries, from_bytes, members, object},
};

const ESCAPED_IN_QUERIES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) const BUILTINS: &[Builtin] = &[
    builtin("base64.encode", 1, |a| Ok(general_purpose::STANDARD.encode(bytes(&a[0])?).into())),
    builtin("base64.decode", 1, |a| base64(&bytes(&a[0])?, &alphabet::STANDARD).map(from_bytes)),
    builtin("base64.is_valid", 1, |a| {
        Ok(bytes(&a[0]).and_then(|text| base64(&text, &alphabet::STANDARD)).is_ok().into())
    }),
    builtin("base64url.encode", 1, |a| Ok(general_purpose::URL_SAFE.encode(bytes(&a[0])?).into())),
    builtin("base64url.encode_no_pad", 1, |a| {
        Ok(general_purpose::URL_SAFE_NO_PAD.encode(bytes(&a[0])?).into())
    }),
    builtin("base64url.decode", 1, |a| base64url(&bytes(&a[0])?).map(from_bytes)),
    builtin("hex.encode", 1, |a| Ok(hex::encode(bytes(&a[0])?).into())),
    builtin("hex.decode", 1, |a| hex::decode(bytes(&a[0])?).map(from_bytes).or(Err(Fault))),
    builtin("urlquery.encode", 1, |a| escape(&a[0]).map(Value::from)),
    builtin("urlquery.decode", 1, |a| unescape(&bytes(&a[0])?)),
    builtin("urlquery.encode_object", 1, |a| encode_query(&a[0])),
    builtin("urlquery.decode_object", 1, |a| decode_query(&bytes(&a[0])?)),
];

/// Go skips line breaks, and ignores the unused bits of the last character.
fn base64(text: &[u8], alphabet: &Alphabet) -> Answer<Vec<u8>> {
    let engine = GeneralPurpose::new(alphabet, general_purpose::PAD.with_decode_allow_trailing_bits(true));
    engine.decode(Vec::from_iter(text.iter().copied().filter(|byte| !b"\r\n".contains(byte)))).or(Err(Fault))
}

/// The padding may be left out.
pub(super) fn base64url(text: &[u8]) -> Answer<Vec<u8>> {
    let missing = if text.ends_with(b"=") { 0 } else { text.len().next_multiple_of(4) - text.len() };
    base64(&[text, b"==".get(..missing).ok_or(Fault)?].concat(), &alphabet::URL_SAFE)
}

fn escape(value: &Value) -> Answer<String> {
    Ok(percent_encode(&bytes(value)?, ESCAPED_IN_QUERIES).to_string().replace("%20", "+"))
}

fn unescape(text: &[u8]) -> Answer {
    let starts_with_hex =
        |after: &[u8]| after.get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    require(text.split(|&byte| byte == b'%').skip(1).all(starts_with_hex))?;
    let spaced = Vec::from_iter(text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    Ok(from_bytes(percent_decode(&spaced).collect()))
}

fn encode_query(parameters: &Value) -> Answer {
    as_object(parameters)?;
    let mut pairs = Vec::new();
    for (key, values) in entries(parameters) {
        for value in members(values).unwrap_or(vec![values]) {
            pairs.push(format!("{}={}", escape(&key)?, escape(value)?));
        }
    }
    Ok(pairs.join("&").into())
}

fn decode_query(query: &[u8]) -> Answer {
    require(!query.contains(&b';'))?;
    let mut parameters = BTreeMap::<_, Vec<_>>::new();
    for pair in query.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        let mut half = || unescape(halves.next().unwrap_or_default());
        parameters.entry(half()?).or_default().push(half()?);
    }
    Ok(object(parameters.into_iter().map(|(key, values)| (key, values.into()))))
}
