//! Finds or unpacks nginx.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::debian;
use crate::install;

pub(crate) fn provide(search_path: &OsStr, folder: &Path) -> Result<PathBuf> {
    if let Some(found) = install::candidates(search_path, "nginx").next() {
        return Ok(found);
    }
    let prefix = folder.join("nginx");
    let unpack = || debian::unpack("nginx", &prefix).context("nginx is needed: put `nginx` on PATH");
    install::once(&prefix, "Debian's nginx", unpack)?;
    Ok(prefix.join("usr/sbin/nginx"))
}
