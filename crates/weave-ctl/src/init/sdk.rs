//! Where a new project takes Weave's crates from, since no registry has them.

use std::{
    collections::BTreeMap,
    env, fmt, fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};
use url::Url;

use crate::failure::{Failure, Kind};

pub(super) enum Sdk {
    Checkout(PathBuf),
    Git { url: String, rev: Option<String> },
}

/// Cargo's record of what it installed, by `NAME VERSION (SOURCE)`.
#[derive(Deserialize)]
struct Installed {
    installs: BTreeMap<String, IgnoredAny>,
}

impl Sdk {
    pub(super) fn in_checkout(checkout: &Path) -> Result<Self, Failure> {
        let found =
            checkout.canonicalize().ok().filter(|root| root.join("crates/weave-sdk/Cargo.toml").is_file());
        found.map(Self::Checkout).ok_or_else(|| {
            Failure::new(Kind::Usage, format!("there is no checkout of Weave at {}", checkout.display()))
                .hint("pass --sdk-path with the top folder of one, or --sdk-git URL")
        })
    }

    pub(super) fn of_this_program() -> Result<Self, Failure> {
        // An install from git was built in Cargo's cache, which may be cleared and is not for sharing.
        match Self::installed_from_git() {
            Some(git) => Ok(git),
            None => Self::in_checkout(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")),
        }
    }

    fn installed_from_git() -> Option<Self> {
        let record = env::current_exe().ok()?.parent()?.with_file_name(".crates2.json");
        let installed: Installed = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
        let ours = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " (git+");
        let source = installed.installs.keys().find_map(|key| key.strip_prefix(ours)?.strip_suffix(')'))?;
        let mut url = Url::parse(source).ok()?;
        let rev = url.fragment().map(str::to_owned);
        url.set_fragment(None);
        url.set_query(None);
        // The manifest will be committed. Over HTTP a user name may be a token; over SSH it is needed.
        if url.scheme().starts_with("http") {
            url.set_username("").ok()?;
        }
        if url.password().is_some() {
            url.set_password(None).ok()?;
        }
        Some(Self::Git { url: url.into(), rev })
    }

    /// The members of a Cargo dependency that say where the package is.
    pub(super) fn location(&self, package: &str) -> String {
        match self {
            Self::Checkout(root) => {
                format!("path = {}", quoted(&root.join("crates").join(package).to_string_lossy()))
            }
            Self::Git { url, rev: None } => format!("git = {}", quoted(url)),
            Self::Git { url, rev: Some(rev) } => format!("git = {}, rev = {}", quoted(url), quoted(rev)),
        }
    }

    /// The versions that the SDK was tested with.
    pub(super) fn lock_file(&self) -> Option<String> {
        let Self::Checkout(root) = self else { return None };
        fs::read_to_string(root.join("Cargo.lock")).ok()
    }
}

impl fmt::Display for Sdk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkout(root) => root.display().fmt(f),
            Self::Git { url, .. } => url.fmt(f),
        }
    }
}

/// A JSON string is also a TOML string.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
