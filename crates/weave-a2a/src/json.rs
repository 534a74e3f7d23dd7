//! What ProtoJSON asks of a reader and a writer beyond plain serde.

use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error as _};

use crate::{Error, ErrorKind};

const USUAL_BODY_BYTES: usize = 1024;

/// Declares a protocol message. Members under `always` are written even when empty, those under
/// `when_set` only when they differ from their default. `null` and absence both read as the default.
macro_rules! record {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            always { $($(#[$always_meta:meta])* $always:ident: $always_type:ty,)* }
            when_set { $($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty,)* }
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "an object")]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$always_meta])*
                #[serde(default, deserialize_with = "crate::json::null_as_default")]
                pub $always: $always_type,
            )*
            $(
                $(#[$optional_meta])*
                #[serde(default, deserialize_with = "crate::json::default_if_blank")]
                #[serde(skip_serializing_if = "crate::json::is_default")]
                pub $optional: $optional_type,
            )*
        }
    };
}
pub(crate) use record;

/// Declares a protocol enum, written by name and read by name or number.
macro_rules! enumeration {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $number:literal as $text:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_meta])* $variant = $number,)* }

        impl $name {
            /// The name on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            pub(crate) fn from_number(number: i32) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let found = match serde_json::Value::deserialize(deserializer)? {
                    $(serde_json::Value::String(text) if text == $text => Some(Self::$variant),)*
                    other => crate::json::integer(&other).and_then(Self::from_number),
                };
                found.ok_or_else(|| serde::de::Error::custom(concat!("expected one of", $(" ", $text),*)))
            }
        }
    };
}
pub(crate) use enumeration;

/// Declares shapes of an older dialect that are only read. `null` and absence both read as the default.
macro_rules! lenient {
    ($(struct $name:ident { $($member:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "an object")]
        pub(super) struct $name {
            $(#[serde(default, deserialize_with = "crate::json::null_as_default")] $member: $kind,)*
        }
    )*};
}
pub(crate) use lenient;

/// Builds an object of an older dialect. Members after the semicolon are left out when null or empty.
macro_rules! object {
    ($($always:tt: $value:expr),*; $($optional:tt: $maybe:expr,)*) => {{
        let mut members = serde_json::Map::new();
        $(members.insert($always.into(), serde_json::json!($value));)*
        $(members.extend(crate::json::unless_blank(serde_json::json!($maybe)).map(|set| ($optional.into(), set)));)*
        serde_json::Value::Object(members)
    }};
}
pub(crate) use object;

/// A member that may be left out. In protobuf an empty ID is no ID.
pub(crate) trait Optional: Sized {
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// Marks types whose optional members need no more than `null` read as the default.
macro_rules! plainly_optional {
    ($($name:ty),* $(,)?) => {$(
        impl crate::json::Optional for $name {
            fn read<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::json::null_as_default(deserializer)
            }
        }
    )*};
}
pub(crate) use plainly_optional;

plainly_optional!(bool, String, Option<bool>, Option<String>);

impl<T: DeserializeOwned> Optional for Vec<T> {
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        null_as_default(deserializer)
    }
}

impl<T: DeserializeOwned> Optional for std::collections::BTreeMap<String, T> {
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        null_as_default(deserializer)
    }
}

impl Optional for Option<i32> {
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer)?
            .map(|value| integer(&value).ok_or_else(|| D::Error::custom("expected a 32-bit integer")))
            .transpose()
    }
}

pub(crate) fn default_if_blank<'de, D: Deserializer<'de>, T: Optional>(reader: D) -> Result<T, D::Error> {
    T::read(reader)
}

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

pub(crate) fn integer_or_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    Ok(Option::<i32>::read(deserializer)?.unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn unless_blank(value: serde_json::Value) -> Option<serde_json::Value> {
    let is_empty = value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(serde_json::Map::is_empty);
    (!value.is_null() && !is_empty).then_some(value)
}

/// A body that was saved by an editor may begin with a byte order mark.
pub(crate) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub(crate) fn not_json(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::Parse, format!("the body is not valid JSON: {error}"))
}

/// ProtoJSON lets an integer arrive as a string or as a whole double.
pub(crate) fn integer(value: &serde_json::Value) -> Option<i32> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    let whole = number as i32;
    (f64::from(whole) == number).then_some(whole)
}

/// Reads a request's parameters; the error names the member at fault.
pub(crate) fn parameters<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    if !json.trim_start().starts_with('{') {
        return Err(Error::invalid_field("params", "expected an object"));
    }
    with_error_path(|| serde_json::Deserializer::from_str(json))
        .map_err(|error| Error::invalid_field(error.path().to_string(), without_value(error.inner())))
}

/// Serde quotes a value of the wrong type, which may be a payload or a credential.
pub(crate) fn without_value(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(", expected ").map(|(_, wanted)| format!("expected {wanted}")).unwrap_or(text)
}

/// Reads what a peer answered. The error gives the place but not the text, which may be a payload.
pub(crate) fn answer<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    with_error_path(|| serde_json::Deserializer::from_slice(json)).map_err(|error| {
        Error::invalid_response(format!("the answer is not valid A2A at `{}`", error.path()))
    })
}

/// Keeping track of the path copies every key, so only what has failed is read that way.
fn with_error_path<'a, T: DeserializeOwned, R: serde_json::de::Read<'a>>(
    reader: impl Fn() -> serde_json::Deserializer<R>,
) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    T::deserialize(&mut reader()).or_else(|_| serde_path_to_error::deserialize(&mut reader()))
}

pub(crate) fn to_vec(value: &impl serde::Serialize) -> Result<Vec<u8>, Error> {
    let mut json = Vec::with_capacity(USUAL_BODY_BYTES);
    serde_json::to_writer(&mut json, value).map(|()| json).map_err(Error::internal)
}
