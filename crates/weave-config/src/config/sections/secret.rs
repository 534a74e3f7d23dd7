//! A secret that a pair of keys, `NAME_file` and `NAME_env`, points to.

use std::path::{Path, PathBuf};

use weave_agent::SecretSource;

use crate::config::problem::{Checked, Problem, refuse_unused};

pub(super) fn source(
    directory: &Path,
    file: &Option<PathBuf>,
    variable: &Option<String>,
) -> Option<SecretSource> {
    let file = file.as_ref().map(|path| SecretSource::file(directory.join(path)));
    file.or_else(|| variable.as_ref().map(SecretSource::env))
}

/// The secret of a section that must have exactly one of the two keys.
pub(super) fn required(
    section: &str,
    name: &str,
    directory: &Path,
    file: &Option<PathBuf>,
    variable: &Option<String>,
) -> Checked<SecretSource> {
    optional(section, name, directory, file, variable)?
        .ok_or_else(|| Problem::new(section, format!("needs `{name}_file` or `{name}_env`")))
}

/// The secret of a section that may have one of the two keys.
pub(super) fn optional(
    section: &str,
    name: &str,
    directory: &Path,
    file: &Option<PathBuf>,
    variable: &Option<String>,
) -> Checked<Option<SecretSource>> {
    let (file_key, variable_key) = (format!("{name}_file"), format!("{name}_env"));
    let has_both = file.is_some() && variable.is_some();
    refuse_unused(section, &[(&variable_key, has_both)], &format!("beside `{file_key}`"))?;
    validate_variable(&format!("{section}.{variable_key}"), variable)?;
    Ok(source(directory, file, variable))
}

pub(super) fn validate_variable(key: &str, variable: &Option<String>) -> Checked {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if variable.as_deref().is_none_or(is_name) {
        return Ok(());
    }
    Err(Problem::new(key, "must be the name of a variable, such as PARTNER_TOKEN, not its value"))
}
