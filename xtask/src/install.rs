//! Installs outside programs under `target/interop`, each once.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;

use crate::process;

/// A program that conda-forge packages.
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    /// The name of its package.
    pub package: &'static str,
    /// The start of its version, such as `1.17`.
    pub version: &'static str,
    /// The argument that makes it print its version.
    pub version_argument: &'static str,
}

/// Where things are installed for the workspace at `root`.
pub fn folder(root: &Path) -> Result<PathBuf> {
    let metadata = MetadataCommand::new().manifest_path(root.join("Cargo.toml")).no_deps().exec()?;
    Ok(metadata.target_directory.join("interop").into())
}

/// Has `install` make `prefix` afresh, unless it has already done so for the same `recipe`.
pub fn once(prefix: &Path, recipe: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    fs::create_dir_all(prefix.parent().unwrap_or(prefix))?;
    let lock = File::create(prefix.with_added_extension("lock"))?;
    lock.lock()?;
    // Written last, so that an interrupted installation is done again.
    let receipt = prefix.join("installed.txt");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == recipe) {
        return Ok(());
    }
    println!("installing {}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("removing {}", prefix.display()))?;
    }
    install()?;
    Ok(fs::write(receipt, recipe)?)
}

impl Program {
    /// The right version of the program: from `search_path` (as in `PATH`), else installed in `folder`.
    pub fn provide(&self, search_path: &OsStr, folder: &Path) -> Result<PathBuf> {
        let Self { name, package, version, .. } = self;
        if let Some(found) = candidates(search_path, name).find(|path| self.has_our_version(path)) {
            return Ok(found);
        }
        let prefix = folder.join(name);
        from_conda_forge(package, version, search_path, &prefix)?;
        Ok(prefix.join("bin").join(name))
    }

    fn has_our_version(&self, path: &Path) -> bool {
        let start = format!("{}.", self.version);
        process::output(Command::new(path).arg(self.version_argument)).is_ok_and(|text| {
            let numbers = |line| str::split(line, |c: char| !c.is_ascii_digit() && c != '.');
            text.lines().take(1).flat_map(numbers).any(|number| number.starts_with(&start))
        })
    }
}

/// Installs a package in `prefix`, with the `micromamba` on `search_path`.
pub(crate) fn from_conda_forge(name: &str, version: &str, search_path: &OsStr, prefix: &Path) -> Result<()> {
    let package = format!("{name}={version}");
    once(prefix, &package, || {
        let micromamba = candidates(search_path, "micromamba").next().with_context(|| {
            format!("{name} {version} is needed: put it on PATH, or install micromamba, which can fetch it")
        })?;
        process::run(
            Command::new(micromamba)
                .args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "--prefix"])
                .arg(prefix)
                .arg(&package),
        )
    })
}

pub(crate) fn candidates(search_path: &OsStr, name: &str) -> impl Iterator<Item = PathBuf> {
    env::split_paths(search_path)
        .filter_map(move |dir| std::path::absolute(dir.join(name)).ok())
        .filter(|path| path.is_file())
}
