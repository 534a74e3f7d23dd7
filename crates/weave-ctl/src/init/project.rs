//! The files of a new project.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use serde_json::json;
use weave::Config;

use super::sdk::Sdk;
use crate::{
    failure::{Failure, Kind},
    output::to_json,
};

/// What a fresh repository often has already, and the project works without.
const KEPT: [&str; 3] = ["README.md", ".gitignore", "Cargo.lock"];
/// Cargo has folders of these names beside a program.
const RESERVED_BY_CARGO: [&str; 4] = ["build", "deps", "examples", "incremental"];

pub(super) struct Project {
    dir: PathBuf,
    name: String,
    trust_domain: String,
}

impl Project {
    pub(super) fn new(dir: &Path, name: Option<&str>, trust_domain: &str) -> Result<Self, Failure> {
        let name = name.map_or_else(|| name_of(dir), str::to_owned);
        // Past this check both are safe to put in any of the files unquoted.
        Config::from_value(json!({"agent": {"name": name, "trust_domain": trust_domain}})).map_err(
            |error| Failure::of(Kind::Usage, &error).hint("pass another --name or --trust-domain"),
        )?;
        Ok(Self { dir: dir.to_owned(), name, trust_domain: trust_domain.to_owned() })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Gives the names of the files that it wrote.
    pub(super) fn write(&self, sdk: &Sdk) -> Result<Vec<&'static str>, Failure> {
        let (present, absent): (Vec<_>, Vec<_>) = self
            .files(sdk)?
            .into_iter()
            .partition(|(file, _)| self.dir.join(file).symlink_metadata().is_ok());
        if let Some((file, _)) = present.iter().find(|(file, _)| !KEPT.contains(file)) {
            let message = format!("{} exists, so nothing was written", self.dir.join(file).display());
            return Err(Failure::new(Kind::Usage, message).hint("name a new folder: weave init DIR"));
        }
        for (file, content) in &absent {
            let path = self.dir.join(file);
            create(&path, content).map_err(|error| {
                Failure::new(Kind::Usage, format!("cannot write {}", path.display())).because(&error)
            })?;
        }
        Ok(absent.into_iter().map(|(file, _)| file).collect())
    }

    fn files(&self, sdk: &Sdk) -> Result<Vec<(&'static str, String)>, Failure> {
        let filled =
            |template: &str| template.replace("@NAME@", &self.name).replace("@DOMAIN@", &self.trust_domain);
        let manifest = format!(
            include_str!("files/manifest.in"),
            package = self.package(),
            sdk = sdk.location("weave-sdk"),
            kit = sdk.location("weave-dev"),
        );
        let mut files = vec![
            ("Cargo.toml", manifest),
            ("src/main.rs", filled(include_str!("files/main.rs.in"))),
            ("weave.yaml", filled(include_str!("files/weave.yaml.in"))),
            ("weave.schema.json", to_json(&Config::json_schema())? + "\n"),
            ("policy.rego", filled(include_str!("files/policy.rego"))),
            ("weave-dev.yaml", filled(include_str!("files/weave-dev.yaml.in"))),
            ("README.md", filled(include_str!("files/README.md.in"))),
            (".gitignore", "/target\n.weave/\n".to_owned()),
        ];
        files.extend(sdk.lock_file().map(|lock| ("Cargo.lock", lock)));
        Ok(files)
    }

    /// The agent's name, unless Cargo would refuse it or take it for one of Weave's packages.
    fn package(&self) -> String {
        let taken = RESERVED_BY_CARGO.contains(&&*self.name) || self.name.starts_with("weave-");
        if taken { format!("agent-{}", self.name) } else { self.name.clone() }
    }
}

/// The nearest agent name to the folder's.
fn name_of(dir: &Path) -> String {
    let dir = dir.canonicalize().or_else(|_| path::absolute(dir)).unwrap_or_default();
    let folder = dir.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let mut words: Vec<_> =
        folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_lowercase())) {
        words.insert(0, "agent");
    }
    words.join("-")
}

fn create(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(content.as_bytes())
}
