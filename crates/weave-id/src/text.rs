//! The lexical rules that IDs and patterns share (SPIFFE-ID §2).

use crate::ParseError;

pub(crate) const SCHEME: &str = "spiffe://";
const MAX_ID_BYTES: usize = 2048;

/// Splits into the trust domain and the path, which keeps its leading slash.
pub(crate) fn split(text: &str) -> Result<(&str, &str), ParseError> {
    if text.len() > MAX_ID_BYTES {
        return Err(ParseError::TooLong(MAX_ID_BYTES));
    }
    match text.split_at_checked(SCHEME.len()) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(SCHEME) => {
            Ok(rest.split_at(rest.find('/').unwrap_or(rest.len())))
        }
        _ => Err(ParseError::Scheme),
    }
}

pub(crate) fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').skip(1)
}

pub(crate) fn check_segment(segment: &str) -> Result<(), ParseError> {
    if matches!(segment, "" | "." | "..") {
        return Err(ParseError::PathSegment);
    }
    forbidden_character(segment).map_or(Ok(()), |found| Err(ParseError::PathCharacter(found)))
}

pub(crate) fn forbidden_character(text: &str) -> Option<char> {
    text.chars().find(|c| !(c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')))
}

/// Gives a type with `as_str` and `FromStr` its text form in `Display`, `Debug` and serde.
macro_rules! shown_as_text {
    ($name:ident) => {
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self.as_str(), f)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use shown_as_text;
