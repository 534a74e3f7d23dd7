//! From a file or a value, and the environment, to one tree of settings that remembers where each came from.

mod file;
mod flat;
mod overrides;

use std::path::{self, Path, PathBuf};

use figment::{Figment, providers::Serialized, value::Dict};
use serde::de::DeserializeOwned;

use self::overrides::Override;
use super::problem::{Checked, Problem};
use crate::ConfigError;

/// Where the settings came from.
pub(super) struct Source {
    name: String,
    /// What relative paths start from. It is absolute, so a later change of directory moves nothing.
    pub(super) directory: PathBuf,
    overrides: Vec<Override>,
}

pub(super) fn from_file<T: DeserializeOwned>(path: &Path) -> Result<(T, Source), ConfigError> {
    let directory = path.parent().unwrap_or(path);
    Source::read(path.display().to_string(), directory, file::read(path))
}

pub(super) fn from_value<T: DeserializeOwned>(value: serde_json::Value) -> Result<(T, Source), ConfigError> {
    Source::read("configuration".to_owned(), Path::new(""), flat::nest(value))
}

impl Source {
    /// Lays a problem at the door of the variable that set its key, else of the document.
    pub(super) fn blame(&self, problem: Problem) -> ConfigError {
        let origin = match self.overrides.iter().rfind(|applied| applied.explains(&problem.key)) {
            Some(applied) => format!("environment variable {}", applied.variable),
            None => self.name.clone(),
        };
        ConfigError { origin, key: problem.key, problem: problem.message }
    }

    fn read<T: DeserializeOwned>(
        name: String,
        directory: &Path,
        document: Checked<Dict>,
    ) -> Result<(T, Self), ConfigError> {
        let mut source = Self { name, directory: PathBuf::new(), overrides: Vec::new() };
        match document.and_then(|document| source.merge(directory, &document)) {
            Ok(settings) => Ok((settings, source)),
            Err(problem) => Err(source.blame(problem)),
        }
    }

    fn merge<T: DeserializeOwned>(&mut self, directory: &Path, document: &Dict) -> Checked<T> {
        self.directory =
            path::absolute(Path::new(".").join(directory)).map_err(|error| Problem::new("", error))?;
        self.overrides = overrides::from_environment(document);

        let mut figment = Figment::from(Serialized::defaults(document));
        for applied in &self.overrides {
            figment = figment.merge(Serialized::defaults(applied.settings()?));
        }
        // Overrides stay text until a setting asks for a number, so `007` is still `007` to one that does not.
        Ok(figment.extract_lossy()?)
    }
}
