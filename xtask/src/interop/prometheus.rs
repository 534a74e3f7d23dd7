//! Finds or unpacks Prometheus and `promtool`. conda-forge's package lacks the latter.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::debian;
use crate::install;

const NEEDED: &str = "Prometheus is needed: put `prometheus` and `promtool` in one folder on PATH";

/// The folder with both programs.
pub(super) fn provide(search_path: &OsStr, folder: &Path) -> Result<PathBuf> {
    let mut on_path =
        install::candidates(search_path, "promtool").filter_map(|tool| Some(tool.parent()?.to_owned()));
    if let Some(found) = on_path.find(|bin| bin.join("prometheus").is_file()) {
        return Ok(found);
    }
    let prefix = folder.join("prometheus");
    install::once(&prefix, "Debian's prometheus", || unpack(&prefix).context(NEEDED))?;
    Ok(prefix.join("usr/bin"))
}

fn unpack(prefix: &Path) -> Result<()> {
    debian::unpack("prometheus", prefix)?;
    // From Debian 13 on it is a package of its own.
    if !prefix.join("usr/bin/promtool").is_file() {
        debian::unpack("promtool", prefix)?;
    }
    Ok(())
}
