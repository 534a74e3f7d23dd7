use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use super::Data;
use crate::Metadata;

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
    Data(Data),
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
        Some(self.unparsed_data()?.with_integers_restored().to_value())
    }

    /// The same with no tree made of it, and its numbers as they came.
    pub fn unparsed_data(&self) -> Option<&Data> {
        match &self.content {
            Content::Data(data) => Some(data),
            _ => None,
        }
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
            data => Self::new(Content::Data(data.into())),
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
    data: Option<Data>,
    filename: Option<String>,
    #[serde(alias = "mediaType")]
    media_type: Option<String>,
    metadata: Option<Metadata>,
}

impl TryFrom<WirePart> for Part {
    type Error = &'static str;

    fn try_from(part: WirePart) -> Result<Self, Self::Error> {
        let has_other = part.text.is_some() || part.raw.is_some() || part.url.is_some();
        let data = part.data.filter(|data| !(has_other && data.is_null()));
        let content = match (part.text, part.raw, part.url, data) {
            (Some(text), None, None, None) => Content::Text(text),
            (None, Some(raw), None, None) => Content::Raw(decode_base64(&raw)?),
            (None, None, Some(url), None) => Content::Url(url),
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
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Data>, D::Error> {
    Data::deserialize(deserializer).map(Some)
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
