//! Some of the files below one path.

use std::{
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use ignore::{
    DirEntry, WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};

/// A walk stops here, so that a command in a home folder does not have all of it scanned.
const MAX_ENTRIES: usize = 100_000;
/// What tools and editors write. Hidden files and folders are left out too.
const NEVER: [&str; 11] = [
    "target/",
    "node_modules/",
    "__pycache__/",
    "site-packages/",
    "*~",
    r"\#*#",
    "*.sw[a-p]",
    "*.tmp",
    "*.bak",
    "*___jb_*",
    "4913",
];
/// A folder with one of these is a build's output or a virtual environment, whatever its name.
const MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];

#[derive(Clone)]
pub(super) struct Tree {
    root: PathBuf,
    wanted: Gitignore,
    /// A folder that has this file is another package.
    boundary: Option<&'static str>,
}

/// What is left out of every tree of one agent.
#[derive(Clone, Default)]
pub(super) struct Exclusions {
    pub(super) patterns: Option<Gitignore>,
    pub(super) paths: Vec<PathBuf>,
}

impl Tree {
    /// `root` may be a file, which then is all of the tree.
    pub(super) fn new(root: &Path, patterns: &[&str]) -> Self {
        Self { root: resolved(root), wanted: built_in(patterns), boundary: None }
    }

    /// From an entry of `watch`: a file, a folder, or a pattern below one.
    pub(super) fn named(folder: &Path, entry: &str) -> Result<Self, String> {
        let is_plain = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let plain: PathBuf = Path::new(entry).components().take_while(is_plain).collect();
        let rest: PathBuf = Path::new(entry).components().skip_while(is_plain).collect();
        let root = (folder.join(&plain).canonicalize())
            .map_err(|_| format!("there is no file or folder {}", plain.display()))?;
        let pattern = rest.to_str().filter(|rest| !rest.is_empty()).unwrap_or("*");
        Ok(Self { root, wanted: patterns(Path::new("."), &[pattern])?, boundary: None })
    }

    pub(super) fn ending_at(self, manifest: &'static str) -> Self {
        Self { boundary: Some(manifest), ..self }
    }

    pub(super) fn files(&self, exclusions: &Exclusions) -> impl Iterator<Item = PathBuf> {
        let (exclusions, boundary) = (exclusions.clone(), self.boundary);
        let is_in_repository = self.root.ancestors().any(|folder| folder.join(".git").exists());
        WalkBuilder::new(&self.root)
            .follow_links(true)
            .ignore(false)
            .git_global(false)
            // A `.gitignore` counts before `git init` too, but none from above the repository does.
            .require_git(is_in_repository)
            .filter_entry(move |entry| !exclusions.cover(entry, boundary))
            .build()
            .take(MAX_ENTRIES)
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()) && self.wants(entry))
            .map(DirEntry::into_path)
    }

    fn wants(&self, file: &DirEntry) -> bool {
        let is_match = |below| self.wanted.matched_path_or_any_parents(below, false).is_ignore();
        file.depth() == 0 || file.path().strip_prefix(&self.root).is_ok_and(is_match)
    }
}

impl Exclusions {
    fn cover(&self, entry: &DirEntry, boundary: Option<&str>) -> bool {
        static UNWANTED: LazyLock<Gitignore> = LazyLock::new(|| built_in(&NEVER));
        let (path, is_dir) = (entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()));
        self.patterns.iter().chain([&*UNWANTED]).any(|patterns| patterns.matched(path, is_dir).is_ignore())
            || self.paths.iter().any(|excluded| excluded == path)
            || (is_dir && MARKERS.into_iter().chain(boundary).any(|marker| path.join(marker).exists()))
    }
}

/// Lines as in a `.gitignore` in `folder`.
pub(super) fn patterns(folder: &Path, lines: &[impl AsRef<str>]) -> Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(folder);
    for line in lines {
        builder.add_line(None, line.as_ref()).map_err(|error| error.to_string())?;
    }
    builder.build().map_err(|error| error.to_string())
}

/// Without links and `..`, so that paths can be compared. It need not exist yet.
pub(super) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolved(parent).join(name),
        None => path.to_owned(),
    })
}

fn built_in(lines: &[&str]) -> Gitignore {
    patterns(Path::new("."), lines).unwrap_or_else(|_| Gitignore::empty())
}
