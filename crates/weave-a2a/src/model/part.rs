use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::Metadata;

/// Doubles hold every integer up to here, and cannot tell neighbours apart beyond.
const LARGEST_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;

/// One piece of a message or an artifact.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "WirePart")]
#[non_exhaustive]
pub struct Part {
    /// What the part holds.
    pub content: Content,
    /// A name for the content as a file, or empty.
    pub filename: String,
    /// The content's media type, or empty.
    pub media_type: String,
    /// Free-form members.
    pub metadata: Metadata,
}

/// What a [`Part`] holds. `Debug` shows only its kind.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text(String),
    /// A file's bytes.
    Raw(Bytes),
    /// Where a file is. Weave never fetches it.
    Url(String),
    /// Any JSON value.
    Data(Value),
}

impl Part {
    /// A part with nothing but its content.
    pub fn new(content: Content) -> Self {
        Self { content, filename: String::new(), media_type: String::new(), metadata: Metadata::default() }
    }

    /// Says which file the content is.
    pub fn with_file(mut self, filename: impl Into<String>, media_type: impl Into<String>) -> Self {
        self.filename = filename.into();
        self.media_type = media_type.into();
        self
    }

    /// The text, if this is a text part.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value, if this is a data part. Protobuf peers send `2` as `2.0`; here it is an integer again.
    pub fn data(&self) -> Option<Value> {
        let Content::Data(data) = &self.content else { return None };
        let mut data = data.clone();
        restore_integers(&mut data);
        Some(data)
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::new(Content::Text(text))
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// A string becomes a text part, any other value a data part.
impl From<Value> for Part {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => text.into(),
            data => Self::new(Content::Data(data)),
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text(_) => "Text(..)",
            Self::Raw(_) => "Raw(..)",
            Self::Url(_) => "Url(..)",
            Self::Data(_) => "Data(..)",
        })
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_map(None)?;
        match &self.content {
            Content::Text(text) => members.serialize_entry("text", text)?,
            Content::Raw(bytes) => members.serialize_entry("raw", &STANDARD.encode(bytes))?,
            Content::Url(url) => members.serialize_entry("url", url)?,
            Content::Data(data) => members.serialize_entry("data", data)?,
        }
        for (name, value) in [("filename", &self.filename), ("mediaType", &self.media_type)] {
            if !value.is_empty() {
                members.serialize_entry(name, value)?;
            }
        }
        if !self.metadata.is_empty() {
            members.serialize_entry("metadata", &self.metadata)?;
        }
        members.end()
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct WirePart {
    text: Option<String>,
    raw: Option<String>,
    url: Option<String>,
    #[serde(default, deserialize_with = "present")]
    data: Option<Value>,
    filename: Option<String>,
    #[serde(alias = "mediaType")]
    media_type: Option<String>,
    metadata: Option<Metadata>,
}

impl TryFrom<WirePart> for Part {
    type Error = &'static str;

    fn try_from(part: WirePart) -> Result<Self, Self::Error> {
        let content = match (part.text, part.raw, part.url, part.data) {
            (Some(text), None, None, None | Some(Value::Null)) => Content::Text(text),
            (None, Some(raw), None, None | Some(Value::Null)) => Content::Raw(decode_base64(&raw)?),
            (None, None, Some(url), None | Some(Value::Null)) => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err("a part has exactly one of text, raw, url and data"),
        };
        Ok(Self {
            content,
            filename: part.filename.unwrap_or_default(),
            media_type: part.media_type.unwrap_or_default(),
            metadata: part.metadata.unwrap_or_default(),
        })
    }
}

/// `null` is a value of `data`, not its absence.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// ProtoJSON readers take both alphabets, padded or not.
fn decode_base64(text: &str) -> Result<Bytes, &'static str> {
    const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    ANY_PADDING
        .decode(text.replace('-', "+").replace('_', "/"))
        .map(Bytes::from)
        .map_err(|_| "raw is not base64")
}

fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(members) => members.values_mut().for_each(restore_integers),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= LARGEST_EXACT_INTEGER);
            if let Some(whole) = whole {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}
