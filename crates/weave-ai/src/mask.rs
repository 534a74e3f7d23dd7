//! Keeps secrets out of what a server says back, which goes on to journals, logs and callers.

use bytes::Bytes;
use memchr::memmem;
use serde_json::Value;

/// Anything shorter is a placeholder such as `none`, and masking it would garble ordinary text.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Mask(Vec<String>);

impl Mask {
    pub(crate) fn of(secrets: impl IntoIterator<Item = String>) -> Self {
        Self(secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect())
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"))
    }

    pub(crate) fn is_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|secret| memmem::find(bytes, secret.as_bytes()).is_some())
    }

    pub(crate) fn bytes(&self, bytes: Bytes) -> Bytes {
        if self.is_in(&bytes) { self.text(&String::from_utf8_lossy(&bytes)).into() } else { bytes }
    }

    /// How many bytes at the end of `text` could be the start of a secret.
    pub(crate) fn unfinished_bytes(&self, text: &str) -> usize {
        let starts = self.0.iter().flat_map(|secret| secret.char_indices().map(|(at, _)| &secret[..at]));
        starts.filter(|start| text.ends_with(start)).map(str::len).max().unwrap_or(0)
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// False if no string in `json` holds a secret, however it is escaped.
    #[cfg(feature = "mcp")]
    pub(crate) fn may_be_in_json(&self, json: &str) -> bool {
        let needs_escape = |c: char| c.is_control() || matches!(c, '"' | '\\');
        ["\\u", "\\/"].iter().any(|escape| memmem::find(json.as_bytes(), escape.as_bytes()).is_some())
            || self.is_in(json.as_bytes())
            || self.0.iter().any(|secret| secret.contains(needs_escape))
    }

    pub(crate) fn value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(name, it)| (self.text(&name), self.value(it))).collect()
            }
            other => other,
        }
    }
}
