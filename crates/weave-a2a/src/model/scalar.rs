use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::json::{Optional, plainly_optional};

macro_rules! identifier {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// A new ID that nobody can guess.
            pub fn generate() -> Self {
                Self::of_uuid(Uuid::new_v4())
            }

            fn of_uuid(id: Uuid) -> Self {
                Self((&*id.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into())
            }

            /// The ID as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.into())
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl Optional for Option<$name> {
            fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(Self::deserialize(deserializer)?.filter(|id| !id.0.is_empty()))
            }
        }
    };
}

identifier! {
    /// Names a task. Only servers make these.
    TaskId
}

identifier! {
    /// Names a conversation that spans tasks.
    ContextId
}

impl TaskId {
    /// A new ID that sorts by the time `now`, so that a store's index of IDs grows at its end. It has 74 random bits.
    pub fn generate_at(now: Timestamp) -> Self {
        // The bytes left out hold the version and the variant, which are not random.
        let [a, b, c, d, e, f, _, _, _, _, _, _, g, h, i, j] = Uuid::new_v4().into_bytes();
        let (millis, random) = (now.unix_millis().cast_unsigned(), [a, b, c, d, e, f, g, h, i, j]);
        Self::of_uuid(uuid::Builder::from_unix_timestamp_millis(millis, &random).into_uuid())
    }
}

pub(crate) fn random_id() -> String {
    Uuid::new_v4().to_string()
}

/// A moment, written in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub(crate) jiff::Timestamp);

impl Timestamp {
    /// The present, to the millisecond.
    pub fn now() -> Self {
        Self::from_unix_millis(jiff::Timestamp::now().as_millisecond())
    }

    /// A count outside the years ±9999 becomes the nearest limit.
    pub fn from_unix_millis(millis: i64) -> Self {
        let limit = if millis < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        Self(jiff::Timestamp::from_millisecond(millis).unwrap_or(limit))
    }

    /// Milliseconds since 1970.
    pub fn unix_millis(self) -> i64 {
        self.0.as_millisecond()
    }

    /// The moment that much later.
    pub fn after(self, duration: Duration) -> Self {
        Self::from_unix_millis(
            self.unix_millis().saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }

    /// How long from now until this moment; zero if it has passed.
    pub fn remaining(self) -> Duration {
        SystemTime::from(self.0).duration_since(SystemTime::now()).unwrap_or_default()
    }
}

/// To the millisecond. A time before 1970 becomes 1970.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default().after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.subsec_nanosecond() % 1_000_000 {
            0 => write!(f, "{:.3}", self.0),
            _ => write!(f, "{:.9}", self.0),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Free-form members. They may hold tokens, so `Debug` shows only the keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metadata(Map<String, Value>);

impl From<Map<String, Value>> for Metadata {
    fn from(members: Map<String, Value>) -> Self {
        Self(members)
    }
}

impl From<Metadata> for Map<String, Value> {
    fn from(metadata: Metadata) -> Self {
        metadata.0
    }
}

impl Deref for Metadata {
    type Target = Map<String, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Metadata {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// A credential. It is serialized, but `Debug` hides it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Wraps a credential.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    /// The credential itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

plainly_optional!(Option<Timestamp>, Metadata, Secret);
