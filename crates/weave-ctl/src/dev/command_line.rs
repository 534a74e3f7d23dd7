//! A rough reading of a shell command, enough to guess what it is made from.

use std::path::{Path, PathBuf};

use super::tree;

pub(super) struct CommandLine {
    words: Vec<String>,
    /// Where it runs, after any `cd`.
    pub(super) dir: PathBuf,
}

impl CommandLine {
    pub(super) fn new(command: &str, dir: &Path) -> Self {
        let words = command.split(|c: char| c.is_whitespace() || "=;&|()'\"".contains(c));
        let words = words.filter(|word| !word.is_empty()).map(str::to_owned).collect();
        let line = Self { words, dir: dir.to_owned() };
        let entered = line.after(&["cd"]).map(|folder| dir.join(folder)).filter(|folder| folder.is_dir());
        Self { dir: tree::resolved(entered.as_deref().unwrap_or(dir)), ..line }
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(String::as_str)
    }

    /// Whether it names `program`, in any folder and version, as `.venv/bin/python3.12` names `python`.
    pub(super) fn runs(&self, program: &str) -> bool {
        let names = self.words().filter_map(|word| word.rsplit('/').next());
        names
            .map(|name| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
            .any(|name| name == program)
    }

    /// The value of the first of these flags.
    pub(super) fn after(&self, flags: &[&str]) -> Option<&str> {
        self.words().skip_while(|word| !flags.contains(word)).nth(1)
    }
}
