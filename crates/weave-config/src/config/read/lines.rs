//! The line of each key in a file, for errors to point at.

use std::{collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;
use toml::de::{DeTable, DeValue};

/// The keys or list positions directly under one value, each with its line and what is under it.
#[derive(Default)]
pub(super) struct Lines(HashMap<String, (u64, Lines)>);

impl Lines {
    pub(super) fn of_toml(text: &str) -> Self {
        let breaks: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line = |offset| breaks.partition_point(|&end| end < offset) as u64 + 1;
        DeTable::parse(text)
            .map(|table| Self::under(&DeValue::Table(table.into_inner()), &line))
            .unwrap_or_default()
    }

    /// The line of a dotted key or, if the file lacks it, of the nearest section above it.
    pub(super) fn find(&self, key: &str) -> Option<u64> {
        // A name may have dots of its own, as a SPIFFE ID does, so the longest that fits is taken.
        let ends = key.rmatch_indices('.').map(|(end, _)| end);
        let (end, (line, below)) =
            std::iter::once(key.len()).chain(ends).find_map(|end| Some((end, self.0.get(&key[..end])?)))?;
        key.get(end + 1..).and_then(|rest| below.find(rest)).or(Some(*line))
    }

    fn under(value: &DeValue<'_>, line: &impl Fn(usize) -> u64) -> Self {
        let entry = |name, offset, value| (name, (line(offset), Self::under(value, line)));
        Self(match value {
            DeValue::Table(keys) => (keys.iter())
                .map(|(key, value)| entry(key.get_ref().to_string(), key.span().start, value.get_ref()))
                .collect(),
            DeValue::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| entry(index.to_string(), item.span().start, item.get_ref()))
                .collect(),
            _ => HashMap::new(),
        })
    }
}

/// Reads YAML, and so JSON.
impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),+) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut keys: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = keys.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.referenced.line(), below));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item.value));
        }
        Ok(self)
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );
}
