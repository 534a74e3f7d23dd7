//! The names of a log's earlier files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::link::Hash;

pub(super) const EVENT_TYPE: &str = "LOG_ROTATED";
const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";

/// What the first record of a new file says.
#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    pub(super) previous_file: String,
    pub(super) removed: Vec<Removed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Removed {
    pub(super) file: String,
    pub(super) last_hash: Option<Hash>,
}

/// The files of the log at `path`, oldest first: those that rotation set aside, then `path` itself.
pub fn audit_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = earlier(path)?;
    // A crash can fall between the two steps of a rotation.
    if files.is_empty() || path.exists() {
        files.push(path.to_owned());
    }
    Ok(files)
}

pub(super) fn earlier(path: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(stamped(&resolved(path))?.into_iter().map(|(_, file)| file).collect())
}

/// Renames the file, to a name that sorts after all earlier ones even if the clock was set back.
pub(super) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let path = resolved(path);
    let latest = stamped(&path)?.pop().map_or(Timestamp::MIN, |(stamp, _)| stamp);
    let earliest = latest.checked_add(SignedDuration::from_millis(1)).map_err(io::Error::other)?;
    let aside = path.with_added_extension(Timestamp::now().max(earliest).strftime(STAMP).to_string());
    fs::rename(&path, &aside)?;
    Ok(aside)
}

pub(super) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn resolved(path: &Path) -> PathBuf {
    path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.to_owned())
}

fn stamped(path: &Path) -> io::Result<Vec<(Timestamp, PathBuf)>> {
    let prefix = name(path) + ".";
    let stamp_of = |name: &str| {
        let time = DateTime::strptime(STAMP, name.strip_prefix(&prefix)?).ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let mut files = Vec::new();
    for entry in fs::read_dir(directory.unwrap_or(Path::new(".")))? {
        let name = entry?.file_name();
        files.extend(stamp_of(&name.to_string_lossy()).map(|stamp| (stamp, path.with_file_name(name))));
    }
    files.sort();
    Ok(files)
}
