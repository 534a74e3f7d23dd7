//! `ai`, in a build without that feature.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserializer, de::Error};

use crate::config::problem::{Checked, Problem};

#[derive(JsonSchema)]
pub(crate) enum Ai {}

impl Ai {
    pub(crate) fn build(&self, _: &Path) -> Checked {
        match *self {}
    }

    pub(crate) fn validate_for_sidecar(&self, _: Option<&str>, _: bool) -> Checked {
        match *self {}
    }

    pub(crate) fn secret_variables(&self) -> Vec<&str> {
        match *self {}
    }

    pub(crate) fn warnings(&self, _: &Path, _: impl Fn(&str) -> bool) -> Vec<Problem> {
        match *self {}
    }
}

pub(super) fn present<'de, D: Deserializer<'de>>(_: D) -> Result<Option<Ai>, D::Error> {
    Err(D::Error::custom("models need the Cargo feature `ai` of weave-sdk, which is off"))
}
