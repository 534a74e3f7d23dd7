//! Finds or unpacks Prometheus and `promtool`. conda-forge's package lacks the latter.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{install, process};

const NEEDED: &str = "Prometheus is needed: put `prometheus` and `promtool` in one folder on PATH";

/// The folder with both programs. Debian's package is only unpacked, as installing it would start a service.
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
    fs::create_dir_all(prefix)?;
    let apt_get = |arguments: &[&str]| {
        process::run(Command::new("apt-get").arg("-qq").args(arguments).current_dir(prefix))
    };
    let download = |package| apt_get(&["download", package]);
    // Only root may update the lists, and mostly there is no need.
    download("prometheus").or_else(|_| apt_get(&["update"]).and_then(|()| download("prometheus")))?;
    unpack_downloads(prefix)?;
    // From Debian 13 on it is a package of its own.
    if !prefix.join("usr/bin/promtool").is_file() {
        download("promtool")?;
        unpack_downloads(prefix)?;
    }
    Ok(())
}

fn unpack_downloads(prefix: &Path) -> Result<()> {
    for entry in fs::read_dir(prefix)? {
        let package = entry?.path();
        if package.extension().is_some_and(|extension| extension == "deb") {
            process::run(Command::new("dpkg-deb").arg("--extract").arg(&package).arg(prefix))?;
            fs::remove_file(package)?;
        }
    }
    Ok(())
}
