//! The three file formats, told apart by the file's extension.

use std::{fs, path::Path};

use figment::{Figment, providers::Format, value::Dict};
use serde::de::{DeserializeOwned, Error as _, value::Error};
use serde_saphyr::{UserMessageFormatter, figment::Yaml as Parser};

use super::lines::Lines;
use crate::config::problem::{Checked, Problem};

const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> Checked<(Dict, Lines)> {
    let metadata =
        fs::metadata(path).map_err(|error| Problem::new("", format!("cannot read it: {error}")))?;
    if !metadata.is_file() {
        return Err(Problem::new("", "not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(Problem::new("", "larger than the limit of 1 MiB"));
    }
    let (figment, lines) = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json" | "jsonc") => (Figment::from(Json::file_exact(path)), Json::from_path(path).ok()),
        Some("toml") => (
            Figment::from(Toml::file_exact(path)),
            fs::read_to_string(path).ok().map(|text| Lines::of_toml(&text)),
        ),
        _ => (Figment::from(Yaml::file_exact(path)), Yaml::from_path(path).ok()),
    };
    let document: Dict = figment.extract()?;
    if document.is_empty() {
        return Err(Problem::new("", "the file is empty; it needs `agent.name` and `agent.trust_domain`"));
    }
    Ok((document, lines.unwrap_or_default()))
}

/// YAML, with errors worded for whoever wrote the file rather than for a caller of the parser.
pub(super) struct Yaml;

impl Format for Yaml {
    type Error = Error;

    const NAME: &'static str = "YAML";

    fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
        Parser::from_str(text).map_err(reworded)
    }

    fn from_path<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
        Parser::from_path(path).map_err(reworded)
    }
}

fn reworded(error: serde_saphyr::Error) -> Error {
    Error::custom(error.render_with_formatter(&UserMessageFormatter))
}

struct Json;

impl Format for Json {
    type Error = Error;

    const NAME: &'static str = "JSON";

    /// JSON is also YAML, whose parser refuses a repeated key where `serde_json` would keep the last.
    fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
        let stripped = std::io::read_to_string(json_comments::StripComments::new(text.as_bytes()))
            .map_err(|_| Error::custom("a string or a comment is malformed or never closed"))?;
        // A block comment is blanked byte for byte, with its line breaks, which errors must still count.
        let restore = |(old, new)| if old == b'\n' { old } else { new };
        let restored: Vec<u8> = text.bytes().zip(stripped.bytes()).map(restore).collect();
        Yaml::from_str(&String::from_utf8_lossy(&restored))
    }
}

struct Toml;

impl Format for Toml {
    type Error = Error;

    const NAME: &'static str = "TOML";

    /// The parser's own message quotes the line, which may hold a secret.
    fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Error::custom(format!("{} at line {}", error.message(), before.split('\n').count()))
        })
    }
}
