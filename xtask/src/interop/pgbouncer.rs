//! Finds or unpacks PgBouncer.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::debian;
use crate::install;

/// The libraries that a bare machine lacks. Their packages' full names differ between releases.
const LIBRARIES: [&str; 3] = ["libc-ares", "libcares", "libevent"];

pub(super) fn provide(search_path: &OsStr, folder: &Path) -> Result<PathBuf> {
    if let Some(found) = install::candidates(search_path, "pgbouncer").next() {
        return Ok(found);
    }
    let prefix = folder.join("pgbouncer");
    let unpack = || unpack(&prefix).context("PgBouncer is needed: put `pgbouncer` on PATH");
    install::once(&prefix, "Debian's pgbouncer", unpack)?;
    Ok(prefix.join("usr/sbin/pgbouncer"))
}

fn unpack(prefix: &Path) -> Result<()> {
    debian::unpack("pgbouncer", prefix)?;
    let mut needed = debian::dependencies("pgbouncer")?;
    needed.retain(|package| LIBRARIES.iter().any(|library| package.starts_with(library)));
    needed.iter().try_for_each(|package| debian::unpack(package, prefix))
}
