//! Finds or installs the browser that opens the console.

use std::{ffi::OsStr, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{install, process};

const NAMES: [&str; 2] = ["chromium", "chromium-browser"];
const NEEDED: &str = "Chromium is needed, as `chromium` on PATH; on Debian, `apt-get install chromium`";

/// Chromium from `search_path`. Root gets Debian's if there is none, since conda-forge has no build of it.
pub(super) fn provide(search_path: &OsStr) -> Result<PathBuf> {
    let find = || NAMES.iter().find_map(|name| install::candidates(search_path, name).next());
    if let Some(found) = find() {
        return Ok(found);
    }
    let apt_get = install::candidates(search_path, "apt-get").next().context(NEEDED)?;
    ensure!(process::output(Command::new("id").arg("-u"))?.trim() == "0", NEEDED);
    println!("installing chromium");
    for arguments in [&["update"][..], &["install", "--yes", "--no-install-recommends", "chromium"]] {
        let mut command = Command::new(&apt_get);
        command.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]).args(arguments);
        process::run(command.env("DEBIAN_FRONTEND", "noninteractive")).context(NEEDED)?;
    }
    find().context(NEEDED)
}
