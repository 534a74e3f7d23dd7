use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use serde::{Serialize, Serializer};
use serde_json::{Value, value::RawValue};

/// The input of a call, which policy reads as `arguments`. It is cheap to clone, and null by default.
///
/// An array or object that came as JSON stays so, since it is kept as long as its call is open.
#[derive(Clone)]
pub struct Arguments(Arc<Forms>);

/// At least one is set.
struct Forms {
    json: Option<Arc<RawValue>>,
    tree: OnceLock<Value>,
}

impl Arguments {
    /// `json` must be compact, repeat no key, and nest no deeper than `serde_json` reads.
    pub fn from_json(json: Arc<RawValue>) -> Self {
        match json.get().starts_with(['[', '{']) {
            true => Self(Arc::new(Forms { json: Some(json), tree: OnceLock::new() })),
            false => parse(&json).into(),
        }
    }

    /// The value as a tree, which is not kept if it must be made.
    pub fn to_value(&self) -> Cow<'_, Value> {
        match self.json() {
            Some(json) => Cow::Owned(parse(json)),
            None => Cow::Borrowed(self.kept_value()),
        }
    }

    /// The text, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        self.0.tree.get()?.as_str()
    }

    /// Whether it is null.
    pub fn is_null(&self) -> bool {
        self.0.tree.get().is_some_and(Value::is_null)
    }

    /// Its JSON, unless it came as a tree.
    pub fn json(&self) -> Option<&RawValue> {
        self.0.json.as_deref()
    }

    pub(crate) fn kept_value(&self) -> &Value {
        self.0.tree.get_or_init(|| self.json().map(parse).unwrap_or_default())
    }
}

fn parse(json: &RawValue) -> Value {
    serde_json::from_str(json.get()).unwrap_or_default()
}

impl From<Value> for Arguments {
    fn from(value: Value) -> Self {
        Self(Arc::new(Forms { json: None, tree: value.into() }))
    }
}

impl From<Arc<Value>> for Arguments {
    fn from(value: Arc<Value>) -> Self {
        Arc::unwrap_or_clone(value).into()
    }
}

impl Default for Arguments {
    fn default() -> Self {
        Value::Null.into()
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.json() {
            Some(json) => json.serialize(serializer),
            None => self.kept_value().serialize(serializer),
        }
    }
}

/// They are a payload, so they are not shown.
impl fmt::Debug for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Arguments(..)")
    }
}
