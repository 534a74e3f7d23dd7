//! Unpacks Debian's packages. Installing them would start their services.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use crate::process;

pub(super) fn unpack(package: &str, prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix)?;
    let apt_get = |arguments: &[&str]| {
        process::run(Command::new("apt-get").arg("-qq").args(arguments).current_dir(prefix))
    };
    let download = || apt_get(&["download", package]);
    // Only root may update the lists, and mostly there is no need.
    download().or_else(|_| apt_get(&["update"]).and_then(|()| download()))?;
    for entry in fs::read_dir(prefix)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            process::run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(prefix))?;
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// The packages that `package` depends on directly.
pub(super) fn dependencies(package: &str) -> Result<Vec<String>> {
    let listing = process::output(Command::new("apt-cache").args(["depends", package]).env("LC_ALL", "C"))?;
    Ok(listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(Into::into).collect())
}
