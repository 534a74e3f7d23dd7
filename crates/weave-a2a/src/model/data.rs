//! JSON that is carried as text. As a tree, small objects take thirty times the room.

use std::{collections::HashMap, fmt, ops::Range, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

/// Doubles hold every integer up to here, and cannot tell neighbours apart beyond.
const LARGEST_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;
/// Leaves room for the envelopes around a value within the 128 levels that JSON readers commonly allow.
pub(crate) const MAX_DEPTH: usize = 64;
/// If an object starts with this key, `serde_json` reads the string under it as JSON, and other readers do not.
pub(crate) const NESTED_JSON_KEY: &[u8] = b"\"$serde_json::private::RawValue\"";

/// The value of a data part. It is cheap to clone, and becomes a tree only when asked.
///
/// Its text is written anew as it is read, and a repeated key is refused. So policy, a handler and the next agent
/// all find the same value in it.
#[derive(Clone)]
pub struct Data {
    json: Arc<RawValue>,
    depth: usize,
    has_whole_floats: bool,
}

impl Data {
    /// The value as a tree.
    pub fn to_value(&self) -> Value {
        let mut reader = serde_json::Deserializer::from_str(self.json.get());
        // It was a tree before, or came through a reader with a limit.
        reader.disable_recursion_limit();
        Value::deserialize(&mut reader).unwrap_or_default()
    }

    /// The value as compact JSON.
    pub fn json(&self) -> &Arc<RawValue> {
        &self.json
    }

    /// Protobuf peers send `2` as `2.0`. This makes it an integer again.
    #[must_use]
    pub fn with_integers_restored(&self) -> Self {
        let mut reader = serde_json::Deserializer::from_str(self.json.get());
        let restore = || Writer { restores_integers: true, ..Writer::default() }.finish(&mut reader).ok();
        self.has_whole_floats.then(restore).flatten().unwrap_or_else(|| self.clone())
    }

    /// Whether it nests shallowly enough for any peer to read it back.
    pub fn is_within_depth_limit(&self) -> bool {
        self.depth <= MAX_DEPTH
    }

    pub(crate) fn is_null(&self) -> bool {
        self.json.get() == "null"
    }

    pub(crate) fn member(&self, name: &str) -> Option<Self> {
        let members: HashMap<String, &RawValue> = serde_json::from_str(self.json.get()).ok()?;
        serde_json::from_str(members.get(name)?.get()).ok()
    }

    pub(crate) fn is_object(&self) -> bool {
        self.json.get().starts_with('{')
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        // A tree repeats no key, so only the reserved one fails. Its stand-in is too deep to be stored or accepted.
        let too_deep = || (0..=MAX_DEPTH).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
        Writer::default().finish(&value).unwrap_or_else(|_| too_deep().into())
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get() || self.to_value() == other.to_value()
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Data(..)")
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.is_within_depth_limit() {
            true => self.json.serialize(serializer),
            // `serde_json::to_value` would fail on such text.
            false => self.to_value().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Writer { reads_nested_json: true, ..Writer::default() }.finish(deserializer)
    }
}

/// Writes what a deserializer reads, as compact JSON.
#[derive(Default)]
struct Writer {
    json: Vec<u8>,
    /// Where the keys of the open objects are.
    keys: Vec<Range<usize>>,
    depth: usize,
    deepest: usize,
    has_whole_floats: bool,
    restores_integers: bool,
    /// A store of format 1 may hold the reserved key, and gave what `serde_json` makes of it.
    reads_nested_json: bool,
}

impl Writer {
    fn finish<'de, D: Deserializer<'de>>(mut self, deserializer: D) -> Result<Data, D::Error> {
        deserializer.deserialize_any(&mut self)?;
        let json = String::from_utf8(self.json).map_err(Error::custom)?;
        let json = RawValue::from_string(json).map_err(Error::custom)?;
        Ok(Data { json: json.into(), depth: self.deepest, has_whole_floats: self.has_whole_floats })
    }

    fn scalar<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.json, &value).map_err(E::custom)
    }

    /// Puts the JSON in the next value's string in the place of the object that begins at `start`.
    fn nested_json<'de, A: MapAccess<'de>>(&mut self, start: usize, mut members: A) -> Result<(), A::Error> {
        if !std::mem::take(&mut self.reads_nested_json) {
            return Err(Error::custom("an object has a key that is reserved"));
        }
        self.json.truncate(start);
        self.depth -= 1;
        let text: String = members.next_value()?;
        let mut reader = serde_json::Deserializer::from_str(&text);
        reader.deserialize_any(&mut *self).and_then(|()| reader.end()).map_err(Error::custom)?;
        self.reads_nested_json = true;
        Ok(())
    }

    fn open(&mut self, bracket: u8) {
        self.json.push(bracket);
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
        self.depth -= 1;
    }
}

impl<'de> DeserializeSeed<'de> for &mut Writer {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Writer {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<(), E> {
        self.scalar(flag)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.scalar(number)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.scalar(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        let is_whole = number.fract() == 0.0 && number.abs() <= LARGEST_EXACT_INTEGER;
        if is_whole && self.restores_integers {
            return self.scalar(number as i64);
        }
        self.has_whole_floats |= is_whole;
        self.scalar(number)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.scalar(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.open(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.json.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.open(b'{');
        let (outer_keys, mut start) = (self.keys.len(), self.json.len());
        while members.next_key_seed(&mut *self)?.is_some() {
            if self.keys.len() == outer_keys && self.json[start..] == *NESTED_JSON_KEY {
                return self.nested_json(start - 1, members);
            }
            self.keys.push(start..self.json.len());
            self.json.push(b':');
            members.next_value_seed(&mut *self)?;
            self.json.push(b',');
            start = self.json.len();
        }
        let (keys, text) = (&mut self.keys[outer_keys..], |key: &Range<usize>| &self.json[key.clone()]);
        keys.sort_unstable_by_key(text);
        if keys.windows(2).any(|pair| text(&pair[0]) == text(&pair[1])) {
            return Err(Error::custom("an object repeats a key"));
        }
        self.keys.truncate(outer_keys);
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: usize) -> Value {
        let text = |random: &mut fastrand::Rng| random.choice(["", "a", "b,", "\"]", "\\", "é\n"]).unwrap();
        match random.u8(..if depth == 0 { 5 } else { 8 }) {
            0 => Value::Null,
            1 => random.bool().into(),
            2 => random.i64(..).into(),
            3 => (f64::from(random.i8(..)) / 4.0).into(),
            4 => text(random).into(),
            5 => (0..random.u8(..4)).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..random.u8(..4)).map(|_| (text(random), any_value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn its_text_is_that_of_the_tree_however_it_was_written() {
        let mut random = fastrand::Rng::with_seed(7);
        for value in (0..2000).map(|_| any_value(&mut random, 4)) {
            let read: Data = serde_json::from_str(&format!("{value:#}")).unwrap();
            assert_eq!(serde_json::to_string(&read).unwrap(), value.to_string());
            assert_eq!((read.to_value(), json!(read)), (value.clone(), value.clone()));
            assert_eq!(read, value.into());
        }
        let read: Data = serde_json::from_str(r#"{"\u0061": [1E2, 2.50, 18446744073709551616]}"#).unwrap();
        assert_eq!(read.json().get(), json!({"a": [100.0, 2.5, 2_f64.powi(64)]}).to_string());
        assert_eq!(read.with_integers_restored().to_value(), json!({"a": [100, 2.5, 2_f64.powi(64)]}));
    }

    #[test]
    fn what_two_readers_would_read_differently_is_refused() {
        for json in [r#"{"a": 1, "b": 2, "a": 3}"#, r#"[{"x": {"a": 1, "\u0061": 1}}]"#] {
            assert!(serde_json::from_str::<Data>(json).unwrap_err().to_string().contains("repeats a key"));
        }
        assert!(serde_json::from_str::<Data>(r#"{"a": {"a": 1}, "b": {"a": 1}}"#).is_ok());
        assert!(!Data::from(json!({"$serde_json::private::RawValue": "[1]"})).is_within_depth_limit());
    }

    #[test]
    fn stored_data_with_the_reserved_key_reads_as_a_tree_of_it_did() {
        let nested = json!({"$serde_json::private::RawValue": "{\"a\": [1]}"});
        let stored = json!({"one": nested, "two": [nested, 2]}).to_string();
        let read: Data = serde_json::from_str(&stored).unwrap();
        assert_eq!(read.json().get(), serde_json::from_str::<Value>(&stored).unwrap().to_string());
    }

    #[test]
    fn a_value_too_deep_to_send_is_still_whole() {
        let deep = (0..200).fold(json!(1), |inner, _| Value::Array(vec![inner]));
        let data = Data::from(deep.clone());
        assert!(!data.is_within_depth_limit() && data.to_value() == deep && json!(data) == deep);
    }
}
