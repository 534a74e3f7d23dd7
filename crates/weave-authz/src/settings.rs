use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de};

/// What an [`Enforcer`](crate::Enforcer) does with a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// Only an explicit allow passes.
    #[default]
    Strict,
    /// As strict, but a call also passes when no connection to the policy service is to be had.
    Permissive,
    /// Policy is not asked. Calls are still audited.
    Disabled,
}

/// How much attention an audit record deserves. Every record is written, whatever its level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AuditLevel {
    /// Routine and frequent.
    Debug,
    /// Ordinary.
    #[default]
    Info,
    /// Sensitive.
    Warning,
    /// Should not happen unnoticed.
    Error,
}

/// A text that names no [`Mode`] or [`AuditLevel`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {setting} {found:?}; expected one of: {expected}")]
pub struct UnknownSetting {
    setting: &'static str,
    found: String,
    expected: String,
}

macro_rules! named_values {
    ($type:ident, $setting:literal, { $($variant:ident => $name:literal),+ }) => {
        impl $type {
            /// The name in lower case, as in a config file.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }

        impl FromStr for $type {
            type Err = UnknownSetting;

            fn from_str(text: &str) -> Result<Self, UnknownSetting> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(UnknownSetting {
                        setting: $setting,
                        found: text.to_owned(),
                        expected: [$($name),+].join(", "),
                    }),
                }
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

named_values!(Mode, "mode", { Strict => "strict", Permissive => "permissive", Disabled => "disabled" });
named_values!(AuditLevel, "audit level", {
    Debug => "debug", Info => "info", Warning => "warning", Error => "error"
});
