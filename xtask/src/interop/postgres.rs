//! Finds or installs PostgreSQL. Each test starts a server of its own from these programs.

use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{install, process};

const PROGRAMS: [&str; 6] = ["postgres", "initdb", "pg_isready", "psql", "pg_dump", "pg_basebackup"];
const OLDEST_VERSION: u32 = 14;
const INSTALLED_VERSION: &str = "18";
/// Debian keeps the server off `PATH`, in a folder for each version.
const DEBIAN_VERSIONS: &str = "/usr/lib/postgresql";
/// For root, when `target` lies where other users cannot look, such as in its home.
const PUBLIC_FOLDER: &str = "/var/cache/weave-interop";

/// The folder with the programs. PostgreSQL refuses to run as root, so for root it is one that anybody can reach.
pub(crate) fn provide(search_path: &OsStr, folder: &Path) -> Result<PathBuf> {
    let is_root = process::output(Command::new("id").arg("-u"))?.trim() == "0";
    let is_reachable = |path: &Path| !is_root || is_public(path);

    let on_path = install::candidates(search_path, "postgres")
        .filter_map(|server| Some(server.canonicalize().ok()?.parent()?.to_owned()));
    let debian = fs::read_dir(DEBIAN_VERSIONS).into_iter().flatten().flatten();
    let mut candidates = on_path.chain(debian.map(|version| version.path().join("bin")));
    if let Some(found) = candidates.find(|bin| is_reachable(bin) && is_usable(bin)) {
        return Ok(found);
    }
    let prefix = if is_reachable(folder) { folder } else { Path::new(PUBLIC_FOLDER) }.join("postgresql");
    install::from_conda_forge("postgresql", INSTALLED_VERSION, search_path, &prefix)?;
    Ok(prefix.join("bin"))
}

fn is_usable(bin: &Path) -> bool {
    PROGRAMS.iter().all(|program| bin.join(program).is_file())
        && major_version(bin).is_some_and(|version| version >= OLDEST_VERSION)
}

fn major_version(bin: &Path) -> Option<u32> {
    let text = process::output(Command::new(bin.join("postgres")).arg("--version")).ok()?;
    text.split([' ', '.']).find_map(|word| word.parse().ok())
}

fn is_public(folder: &Path) -> bool {
    folder.ancestors().filter_map(|above| above.metadata().ok()).all(|above| above.mode() & 0o001 != 0)
}
