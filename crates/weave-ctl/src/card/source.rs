//! The argument `FILE|TARGET`.

use std::{convert::Infallible, path::Path, str::FromStr};

use crate::{
    data,
    failure::{Failure, Kind},
};

#[derive(Clone)]
pub(super) enum Source {
    File(String),
    Agent(String),
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let is_file = text.contains('/') || text.ends_with(".json") || Path::new(text).is_file();
        Ok(if is_file && !text.contains("://") { Self::File(text.into()) } else { Self::Agent(text.into()) })
    }
}

pub(super) fn read_file(path: &str) -> Result<String, Failure> {
    data::read(path).map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot read {path}"))
            .because(&error)
            .hint("give a card as a UTF-8 JSON file, a peer's name or a SPIFFE ID")
    })
}
