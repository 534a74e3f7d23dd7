//! Limits on a request's values, which are checked before it is parsed. As a tree, a value takes up to 250 bytes.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Error, ErrorKind, json};

/// Outside data parts, where everything becomes a tree at once.
pub(crate) const MAX_OTHER_VALUES: usize = 1 << 16;

/// How many values a request has. An array or an object counts as two.
#[derive(Default)]
pub(crate) struct Values {
    pub(crate) all: usize,
    pub(crate) in_data: usize,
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
    pub(crate) fn of_json(body: &[u8]) -> Self {
        let all = count(body);
        let outline = (all > MAX_OTHER_VALUES).then(|| serde_json::from_slice(json::without_bom(body)).ok());
        let message =
            outline.flatten().and_then(|it: Outline<'_>| it.params.map_or(it.message, |it| it.message));
        let data = message.into_iter().flat_map(|message| message.parts).filter_map(|part| part.data);
        Self { all, in_data: data.map(|data| count(data.get().as_bytes())).sum() }
    }

    pub(crate) fn check(&self, limit: usize) -> Result<(), Error> {
        let refuse = |limit: usize, place: &str| {
            let problem =
                format!("the body is over the limit of {limit} values{place}; an array or object is two");
            Err(Error::new(ErrorKind::TooLarge, problem))
        };
        if self.all > limit {
            return refuse(limit, "");
        }
        if self.all - self.in_data > MAX_OTHER_VALUES {
            return refuse(MAX_OTHER_VALUES, " outside data parts");
        }
        Ok(())
    }
}

pub(crate) fn count(json: &[u8]) -> usize {
    let (mut values, mut is_in_string, mut latest, mut bytes) = (1, false, 0, json.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            _ if is_in_string || byte.is_ascii_whitespace() => continue,
            b',' => values += 1,
            // Once more for itself, and once for its first member.
            b'[' | b'{' => values += 2,
            b']' | b'}' if matches!(latest, b'[' | b'{') => values -= 1,
            _ => {}
        }
        latest = byte;
    }
    values
}

#[test]
fn an_array_or_object_counts_as_two_and_a_key_as_none() {
    for (json, values) in [("1", 1), ("[ ]", 2), (r#"{"a,": [1, "\"[", {}], "b": "]"}"#, 9)] {
        assert_eq!(count(json.as_bytes()), values, "{json}");
    }
}
