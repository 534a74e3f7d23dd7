//! What is wrong with one key, before it is known which file or variable set it.

use std::fmt::Display;

use figment::error::{Actual, Kind};

pub(crate) type Checked<T = ()> = Result<T, Problem>;

#[cfg(not(feature = "grpc"))]
pub(super) const NEEDS_GRPC: &str = "gRPC needs the Cargo feature `grpc` of weave-sdk, which is off";

#[derive(Debug)]
pub(crate) struct Problem {
    /// Dotted; empty for the document as a whole.
    pub(super) key: String,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn new(key: impl Into<String>, message: impl Display) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }

    pub(super) fn needs_feature(key: &str, feature: &str) -> Self {
        Self::new(
            key,
            format!("this provider needs the Cargo feature `{feature}` of weave-sdk, which is off"),
        )
    }
}

impl From<figment::Error> for Problem {
    fn from(error: figment::Error) -> Self {
        let figment::Error { mut path, kind, .. } = error;
        let message = match kind {
            Kind::UnknownField(found, valid) => {
                let mut suggestion = path.clone();
                suggestion.pop();
                suggestion.push(nearest(&found, valid).to_owned());
                format!("unknown key; the nearest valid one is `{}`", suggestion.join("."))
            }
            Kind::MissingField(field) => {
                path.push(field.into_owned());
                "this key is required".to_owned()
            }
            Kind::UnknownVariant(_, valid) => format!("must be one of: {}", valid.join(", ")),
            Kind::InvalidType(found, expected) => misfit(&found, &expected),
            other => other.to_string(),
        };
        Self::new(path.join("."), message)
    }
}

/// Refuses the first of `keys` that is set, since under `circumstance` it would be ignored.
pub(super) fn refuse_unused(section: &str, keys: &[(&str, bool)], circumstance: &str) -> Checked {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => {
            Err(Problem::new(format!("{section}.{key}"), format!("has no effect {circumstance}")))
        }
        None => Ok(()),
    }
}

pub(super) fn nearest<'a>(found: &str, valid: &[&'a str]) -> &'a str {
    let found = found.to_ascii_lowercase();
    let likeness = |key: &str| strsim::normalized_damerau_levenshtein(&found, key);
    valid.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// The value itself is left out: a misplaced one may be a secret.
fn misfit(found: &Actual, expected: &str) -> String {
    let (found, is_bare) = match found {
        Actual::Bool(_) => ("a boolean", true),
        Actual::Unsigned(_) | Actual::Signed(_) | Actual::Float(_) => ("a number", true),
        Actual::Str(_) | Actual::Char(_) => ("text", false),
        Actual::Seq => ("a list", false),
        Actual::Map => ("a section", false),
        _ => ("no value", false),
    };
    match expected {
        "a string" if is_bare => format!("expected text, found {found}; put it in quotes"),
        "a string" | "path string" => format!("expected text, found {found}"),
        "a sequence" => format!("expected a list such as [a, b], found {found}"),
        _ => format!("expected {expected}, found {found}"),
    }
}
