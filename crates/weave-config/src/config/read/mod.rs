//! From a file or a value, and the environment, to one tree of settings that remembers where each came from.

mod file;
mod flat;
mod lines;
mod overrides;

use std::path::{self, Path, PathBuf};

use figment::{Figment, providers::Serialized, value::Dict};
use serde::de::DeserializeOwned;

use self::{lines::Lines, overrides::Override};
use super::problem::{Checked, Problem};
use crate::ConfigError;

/// Where the settings came from.
pub(super) struct Source {
    name: String,
    /// What relative paths start from. It is absolute, so a later change of directory moves nothing.
    pub(super) directory: PathBuf,
    lines: Lines,
    overrides: Vec<Override>,
}

pub(super) fn from_file<T: DeserializeOwned>(path: &Path) -> Result<(T, Source), ConfigError> {
    let directory = path.parent().unwrap_or(path);
    Source::read(path.display().to_string(), directory, file::read(path))
}

pub(super) fn from_value<T: DeserializeOwned>(value: serde_json::Value) -> Result<(T, Source), ConfigError> {
    Source::read(
        "configuration".to_owned(),
        Path::new(""),
        flat::nest(value).map(|document| (document, Lines::default())),
    )
}

impl Source {
    /// Lays a problem at the door of the variable that set its key, else of its line in the document.
    pub(super) fn blame(&self, problem: Problem) -> ConfigError {
        let (origin, line) = match self.overrides.iter().rfind(|applied| applied.explains(&problem.key)) {
            Some(applied) => (format!("environment variable {}", applied.variable), None),
            None => (self.name.clone(), self.lines.find(&problem.key)),
        };
        ConfigError { origin, line, key: problem.key, problem: problem.message }
    }

    fn read<T: DeserializeOwned>(
        name: String,
        directory: &Path,
        document: Checked<(Dict, Lines)>,
    ) -> Result<(T, Self), ConfigError> {
        let mut source =
            Self { name, directory: PathBuf::new(), lines: Lines::default(), overrides: Vec::new() };
        match document.and_then(|(document, lines)| source.merge(directory, &document, lines)) {
            Ok(settings) => Ok((settings, source)),
            Err(problem) => Err(source.blame(problem)),
        }
    }

    fn merge<T: DeserializeOwned>(&mut self, directory: &Path, document: &Dict, lines: Lines) -> Checked<T> {
        self.lines = lines;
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
