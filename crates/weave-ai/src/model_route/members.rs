//! A JSON object whose members stay as bytes.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::value::RawValue;

const MAX_MEMBERS: usize = 256;

/// Servers differ in which of two members of one name they read. Some ignore case, and Gemini takes two spellings.
/// So names are compared without case and underscores, and none may come twice.
#[derive(Default)]
pub(super) struct Members<'a>(Vec<(Cow<'a, str>, Cow<'a, RawValue>)>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Members<'a> {
    /// A member that is null counts as absent.
    pub(super) fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0
            .iter()
            .find(|(given, _)| is_same(given, name))
            .map(|(_, it)| &**it)
            .filter(|it| it.get() != "null")
    }

    pub(super) fn get<'s, T: Deserialize<'s>>(&'s self, name: &str) -> Result<Option<T>, String> {
        let read =
            |raw: &'s RawValue| T::deserialize(raw).map_err(|_| format!("`{name}` is not of its usual form"));
        self.raw(name).map(read).transpose()
    }

    /// Like [`get`](Self::get), for a limit. One in another spelling might be ignored, and so limit nothing.
    pub(super) fn limit(&self, spellings: &[&str]) -> Result<Option<i64>, String> {
        let Some(name) = spellings.first().filter(|name| self.raw(name).is_some()) else { return Ok(None) };
        match self.names().any(|given| spellings.contains(&given)) {
            true => self.get(name),
            false => Err(format!("`{name}` is not spelled as its API has it")),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub(super) fn set(&mut self, name: &'static str, value: &impl Serialize) -> Result<(), String> {
        let value = serde_json::value::to_raw_value(value).map_err(|error| error.to_string())?;
        self.0.retain(|(given, _)| !is_same(given, name));
        self.0.push((name.into(), Cow::Owned(value)));
        Ok(())
    }

    /// Sets a member of the object that the member `outer` is.
    pub(super) fn set_within(
        &mut self,
        outer: &'static str,
        name: &'static str,
        value: &impl Serialize,
    ) -> Result<(), String> {
        let mut inner: Members<'_> = self.get(outer)?.unwrap_or_default();
        inner.set(name, value)?;
        let inner = serde_json::value::to_raw_value(&inner).map_err(|error| error.to_string())?;
        self.set(outer, &inner)
    }
}

pub(super) fn is_same(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

fn folded(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            // Go takes some letters beyond ASCII for `s` and `k`.
            if !name.is_ascii() || self.0.len() == MAX_MEMBERS {
                return Err(de::Error::custom(format_args!(
                    "expected up to {MAX_MEMBERS} members, named in ASCII"
                )));
            }
            if self.names().any(|earlier| is_same(earlier, &name)) {
                return Err(de::Error::custom("a member is given twice"));
            }
            self.0.push((name, Cow::Borrowed(value)));
        }
        Ok(self)
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
