//! The kinds of value that settings have. Each checks itself as it is read, so its error carries its key.

use std::{fmt, marker::PhantomData, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

pub(super) const MAX_SECONDS: f64 = 365.0 * 24.0 * 60.0 * 60.0;
/// The largest count that every platform and every parser holds exactly.
const MAX_COUNT: u32 = u32::MAX;

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub(super) struct Count<const MIN: u32 = 1, const MAX: u32 = MAX_COUNT>(pub(super) u32);

/// A number of seconds, from `MIN_MILLISECONDS` up to a year.
#[derive(Clone, Copy)]
pub(super) struct Seconds<const MIN_MILLISECONDS: u32 = 1>(pub(super) Duration);

/// [`Seconds`] from one up, or `forever`.
#[derive(Clone, Copy)]
pub(super) struct Lifetime(pub(super) Option<Duration>);

/// Text that parses as a `T`.
#[derive(Clone)]
pub(super) struct Parsed<T>(pub(super) T);

/// One word of a fixed set, in lower case. It may be written as a bare number, as `1.3` is.
pub(super) struct Word(pub(super) String);

/// Declares an enum that is read from a [`Word`]. A word after `refuse` is known, but fails with its reason.
macro_rules! choice {
    ($vis:vis $name:ident { $($variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }
     $(refuse { $($refused:pat => $reason:expr),+ $(,)? })?) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        $vis enum $name {
            $($variant),+
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match crate::config::value::Word::deserialize(deserializer)?.0.as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    $($($refused => Err(serde::de::Error::custom($reason)),)+)?
                    other => Err(serde::de::Error::unknown_variant(other, &[$($word),+])),
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                crate::config::schema::one_of(&[$($word $(, $alias)*),+])
            }
        }
    };
}
pub(super) use choice;

/// Reads a mapping. One whose keys were all commented out is read as if it were absent.
pub(super) fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    deserializer.deserialize_any(SectionVisitor(PhantomData))
}

impl<const MIN: u32, const MAX: u32> Count<MIN, MAX> {
    pub(super) fn size(self) -> usize {
        self.0 as usize
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_f64(NumberVisitor)?;
        if number.fract() != 0.0 || !(f64::from(MIN)..=f64::from(MAX)).contains(&number) {
            return Err(de::Error::custom(format!("must be a whole number from {MIN} to {MAX}")));
        }
        Ok(Self(number as u32))
    }
}

impl<'de, const MIN_MILLISECONDS: u32> Deserialize<'de> for Seconds<MIN_MILLISECONDS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = deserializer.deserialize_f64(NumberVisitor)?;
        let min = f64::from(MIN_MILLISECONDS) / 1000.0;
        if !(min..=MAX_SECONDS).contains(&seconds) {
            return Err(de::Error::custom(format!("must be from {min} to {MAX_SECONDS} seconds")));
        }
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

impl<'de> Deserialize<'de> for Lifetime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Word(word) = Word::deserialize(deserializer)?;
        match word.parse() {
            Ok(seconds @ 1.0..=MAX_SECONDS) => Ok(Self(Some(Duration::from_secs_f64(seconds)))),
            _ if word == "forever" => Ok(Self(None)),
            _ => Err(de::Error::custom(format!("must be from 1 to {MAX_SECONDS} seconds, or `forever`"))),
        }
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordVisitor).map(Self)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
        Ok(number)
    }
}

struct WordVisitor;

impl Visitor<'_> for WordVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word")
    }

    fn visit_str<E>(self, word: &str) -> Result<String, E> {
        Ok(word.trim().to_ascii_lowercase())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

struct SectionVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for SectionVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a section of keys")
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(keys))
    }

    fn visit_none<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }
}
