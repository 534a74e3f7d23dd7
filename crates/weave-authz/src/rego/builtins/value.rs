//! OPA's values in regorus's.
//!
//! Three kinds have no form there: a number with more digits than an `f64` holds, a number with a
//! [spelling](super::spelling) of its own, and a string that is not UTF-8. Each is kept as an array that
//! starts with `Undefined`, which no policy or input can make. So a builtin reads its operands through this
//! module, and never matches on [`Value::Array`] itself.

use std::{borrow::Cow, cmp::Ordering};

use regorus::{
    Value,
    value::{Object, Set},
};

use super::{Answer, Fault, number};

/// The types, in OPA's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::rego) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
    Set,
}

pub(in crate::rego) fn kind(value: &Value) -> Kind {
    match value {
        Value::Null | Value::Undefined => Kind::Null,
        Value::Bool(_) => Kind::Boolean,
        Value::Number(_) => Kind::Number,
        Value::String(_) => Kind::String,
        Value::Array(_) => unpack(value).map_or(Kind::Array, |(kind, _)| kind),
        Value::Object(_) => Kind::Object,
        Value::Set(_) => Kind::Set,
    }
}

pub(in crate::rego) fn is_scalar(value: &Value) -> bool {
    kind(value) < Kind::Array
}

pub(super) fn pack(kind: Kind, text: String) -> Value {
    vec![Value::Undefined, (kind == Kind::Number).into(), text.into()].into()
}

pub(super) fn unpack(value: &Value) -> Option<(Kind, &str)> {
    let Value::Array(items) = value else { return None };
    let [Value::Undefined, Value::Bool(is_number), Value::String(text), ..] = items.as_slice() else {
        return None;
    };
    Some((if *is_number { Kind::Number } else { Kind::String }, text))
}

pub(super) fn spelled(number: Value, text: &str) -> Value {
    vec![Value::Undefined, true.into(), text.into(), number].into()
}

/// The value of a number that has a spelling of its own.
pub(super) fn unspelled(value: &Value) -> Option<&Value> {
    let Value::Array(items) = value else { return None };
    if let [Value::Undefined, _, _, number] = items.as_slice() { Some(number) } else { None }
}

pub(super) fn from_bytes(bytes: Vec<u8>) -> Value {
    match String::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(error) => pack(Kind::String, hex::encode(error.as_bytes())),
    }
}

pub(super) fn bytes(value: &Value) -> Answer<Cow<'_, [u8]>> {
    match (value, unpack(value)) {
        (Value::String(text), _) => Ok(text.as_bytes().into()),
        (_, Some((Kind::String, digits))) => hex::decode(digits).map(Cow::from).or(Err(Fault)),
        _ => Err(Fault),
    }
}

/// As in Go, each byte that is not UTF-8 reads as one U+FFFD.
pub(super) fn text(value: &Value) -> Answer<Cow<'_, str>> {
    if let Value::String(text) = value { Ok(Cow::Borrowed(text)) } else { Ok(lossy(&bytes(value)?).into()) }
}

pub(super) fn lossy(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '\u{fffd}'))).collect()
}

pub(super) fn array(value: &Value) -> Answer<&[Value]> {
    match value {
        Value::Array(items) if unpack(value).is_none() => Ok(items.as_slice()),
        _ => Err(Fault),
    }
}

pub(super) fn as_object(value: &Value) -> Answer<&Object> {
    if let Value::Object(entries) = value { Ok(entries) } else { Err(Fault) }
}

pub(super) fn as_set(value: &Value) -> Answer<&Set> {
    if let Value::Set(members) = value { Ok(members) } else { Err(Fault) }
}

pub(super) fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Vec::from_iter(items.into_iter().map(Into::into)).into()
}

pub(super) fn set(members: impl IntoIterator<Item = Value>) -> Value {
    Set::from_iter(members).into()
}

/// Of two entries with the same key, the later counts.
pub(in crate::rego) fn object(entries: impl IntoIterator<Item = (Value, Value)>) -> Value {
    Object::from_iter(entries).into()
}

/// The members of an array, or those of a set in order.
pub(super) fn members(value: &Value) -> Answer<Vec<&Value>> {
    let Value::Set(members) = value else { return Ok(array(value)?.iter().collect()) };
    let mut members = Vec::from_iter(members.iter());
    members.sort_by(|a, b| compare(a, b));
    Ok(members)
}

/// The keys and values of a collection, in the order of the keys. Anything else has none.
pub(in crate::rego) fn entries(value: &Value) -> Vec<(Value, &Value)> {
    if let Value::Object(object) = value {
        let mut entries = Vec::from_iter(object.iter().map(|(key, value)| (key.clone(), value)));
        entries.sort_by(|a, b| compare(&a.0, &b.0));
        return entries;
    }
    let key =
        |index: usize, member: &Value| if kind(value) == Kind::Set { member.clone() } else { index.into() };
    members(value)
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, member)| (key(index, member), member))
        .collect()
}

/// `collection[key]`.
pub(super) fn at<'v>(collection: &'v Value, key: &Value) -> Option<&'v Value> {
    match collection {
        Value::Object(object) => object.get(key),
        Value::Set(members) => members.get(key),
        _ => array(collection).ok()?.get(number::index(key).ok()?),
    }
}

/// Whether two values are equal, however their numbers are spelled.
pub(in crate::rego) fn same(a: &Value, b: &Value) -> bool {
    let may_hide = |value: &Value| matches!(value, Value::Array(_) | Value::Object(_) | Value::Set(_));
    a == b || ((may_hide(a) || may_hide(b)) && compare(a, b).is_eq())
}

pub(in crate::rego) fn compare(a: &Value, b: &Value) -> Ordering {
    compare_by(a, b, number::compare)
}

pub(super) fn compare_by(a: &Value, b: &Value, of_numbers: fn(&Value, &Value) -> Ordering) -> Ordering {
    let in_turn = |a: Vec<&Value>, b: Vec<&Value>| {
        let first = a.iter().zip(&b).map(|(a, b)| compare_by(a, b, of_numbers)).find(|order| order.is_ne());
        first.unwrap_or(a.len().cmp(&b.len()))
    };
    kind(a).cmp(&kind(b)).then_with(|| match kind(a) {
        Kind::Null | Kind::Boolean => a.cmp(b),
        Kind::Number => of_numbers(a, b),
        Kind::String => bytes(a).ok().cmp(&bytes(b).ok()),
        Kind::Array | Kind::Set => in_turn(members(a).unwrap_or_default(), members(b).unwrap_or_default()),
        Kind::Object => {
            let (a, b) = (entries(a), entries(b));
            let [a, b] =
                [&a, &b].map(|entries| entries.iter().flat_map(|(key, value)| [key, *value]).collect());
            in_turn(a, b)
        }
    })
}
