//! Limits on a request's values, which are checked before it is parsed. As a tree, a value takes up to 250 bytes.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Error, ErrorKind, json, model::NESTED_JSON_KEY};

/// Outside data parts, where everything becomes a tree at once.
pub(crate) const MAX_OTHER_VALUES: usize = 1 << 16;

/// How many values a request has. An array or an object counts as two.
#[derive(Default)]
pub(crate) struct Values {
    pub(crate) all: usize,
    pub(crate) in_data: usize,
    /// A string under that key would become values that were not counted.
    has_reserved_key: bool,
}

/// A JSON-RPC request or its parameters, as far as they lead to data parts.
#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    params: Option<Box<Outline<'a>>>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    parts: Vec<Part<'a>>,
}

#[derive(Deserialize)]
struct Part<'a> {
    /// The second name is AgentVault's.
    #[serde(borrow, alias = "content")]
    data: Option<&'a RawValue>,
}

impl Values {
    pub(crate) fn outside_data(json: &[u8]) -> Self {
        let (all, has_reserved_key) = scan(json);
        Self { all, in_data: 0, has_reserved_key }
    }

    pub(crate) fn of_json(body: &[u8]) -> Self {
        let Self { all, has_reserved_key, .. } = Self::outside_data(body);
        let outline = (all > MAX_OTHER_VALUES).then(|| serde_json::from_slice(json::without_bom(body)).ok());
        let message =
            outline.flatten().and_then(|it: Outline<'_>| it.params.map_or(it.message, |it| it.message));
        let data = message.into_iter().flat_map(|message| message.parts).filter_map(|part| part.data);
        Self { all, in_data: data.map(|data| count(data.get().as_bytes())).sum(), has_reserved_key }
    }

    pub(crate) fn check(&self, limit: usize) -> Result<(), Error> {
        let refuse = |limit: usize, place: &str| {
            let problem =
                format!("the body is over the limit of {limit} values{place}; an array or object is two");
            Err(Error::new(ErrorKind::TooLarge, problem))
        };
        if self.has_reserved_key {
            let key = String::from_utf8_lossy(NESTED_JSON_KEY);
            return Err(Error::new(ErrorKind::InvalidParams, format!("the key {key} is reserved")));
        }
        if self.all > limit {
            return refuse(limit, "");
        }
        if self.all - self.in_data > MAX_OTHER_VALUES {
            return refuse(MAX_OTHER_VALUES, " outside data parts");
        }
        Ok(())
    }
}

fn count(json: &[u8]) -> usize {
    scan(json).0
}

/// The number of values, and whether any key is the reserved one.
fn scan(json: &[u8]) -> (usize, bool) {
    let (mut values, mut is_in_string, mut latest, mut bytes) = (1, false, 0, json.iter().enumerate());
    let (mut string, mut has_reserved_key) = (0..0, false);
    while let Some((at, &byte)) = bytes.next() {
        match byte {
            b'"' => {
                string = if is_in_string { string.start..at + 1 } else { at..at };
                is_in_string = !is_in_string;
            }
            b'\\' => drop(bytes.next()),
            _ if is_in_string || byte.is_ascii_whitespace() => continue,
            b':' if latest == b'"' => has_reserved_key |= is_reserved(&json[string.clone()]),
            b',' => values += 1,
            // Once more for itself, and once for its first member.
            b'[' | b'{' => values += 2,
            b']' | b'}' if matches!(latest, b'[' | b'{') => values -= 1,
            _ => {}
        }
        latest = byte;
    }
    (values, has_reserved_key)
}

fn is_reserved(quoted: &[u8]) -> bool {
    let unescaped = || serde_json::to_vec(&serde_json::from_slice::<String>(quoted).ok()?).ok();
    let may_be_escaped = quoted.len() > NESTED_JSON_KEY.len() && quoted.contains(&b'\\');
    quoted == NESTED_JSON_KEY || may_be_escaped && unescaped().as_deref() == Some(NESTED_JSON_KEY)
}

#[test]
fn values_cannot_hide_under_the_reserved_key_however_it_is_spelled() {
    let check = |json: &str| Values::of_json(json.as_bytes()).check(100);
    for key in ["$serde_json::private::RawValue", r"\u0024serde_json::private::RawValu\u0065"] {
        let error = check(&format!(r#"{{"metadata": {{"a": {{"{key}" : "[1]"}}}}}}"#)).unwrap_err();
        assert!(error.to_string().contains("is reserved"), "{error}");
        check(&format!(r#"{{"text": "{key}"}}"#)).unwrap();
    }
}

#[test]
fn an_array_or_object_counts_as_two_and_a_key_as_none() {
    for (json, values) in [("1", 1), ("[ ]", 2), (r#"{"a,": [1, "\"[", {}], "b": "]"}"#, 9)] {
        assert_eq!(count(json.as_bytes()), values, "{json}");
    }
}
