//! How other commands in a project's folder find the developer's identity that `weave dev` serves.

use std::{
    env,
    fs::{self, File, Metadata, Permissions, TryLockError},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
        net::UnixStream,
    },
    path::{self, Path, PathBuf},
};

use tempfile::TempDir;

use crate::failure::{Failure, Kind};

// No agent's name has an underscore, so these are nobody's `data_dir`.
pub(crate) const LINK: &str = ".weave/_dev";
const LOCK: &str = ".weave/_dev.lock";
/// Holds the path of the folder that the directory was made for.
pub(crate) const PROJECT: &str = "project";
/// Holds the URL of the run's gateway.
pub(crate) const GATEWAY: &str = "gateway";
/// Holds the password of that gateway's issuer.
pub(crate) const PASSWORD: &str = "password";
/// A socket's whole path has to fit in about a hundred bytes.
const LONGEST_TEMP_DIR: usize = 60;

/// As whom the developer acts.
#[derive(Clone, Copy, Default)]
pub(crate) enum Developer {
    #[default]
    Caller,
    Approver,
}

/// The sole right to run in a folder. Dropping it removes the link.
pub(crate) struct Claim {
    pub(crate) folder: PathBuf,
    _lock: File,
}

/// A temporary directory that is closed to others, with a path short enough for sockets.
pub(crate) fn socket_dir(prefix: &str) -> io::Result<TempDir> {
    let parent = path::absolute(env::temp_dir()).ok().filter(|dir| dir.as_os_str().len() <= LONGEST_TEMP_DIR);
    (tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)))
        .tempdir_in(parent.unwrap_or_else(|| "/tmp".into()))
}

/// The directory of configs of a `weave dev` that runs in this folder, or in one above it.
pub(crate) fn find_run() -> Option<PathBuf> {
    env::current_dir().ok()?.ancestors().find_map(|folder| {
        own_directory(folder).filter(|dir| UnixStream::connect(dir.join(socket_name(0))).is_ok())
    })
}

/// The URL of the gateway of that run, if it has one.
pub(crate) fn find_gateway() -> Option<String> {
    fs::read_to_string(find_run()?.join(GATEWAY)).ok()
}

/// The password for signing in at `gateway`, if that is the run's.
pub(crate) fn find_password(gateway: &str) -> Option<String> {
    find_gateway()
        .filter(|own| own == gateway)
        .and_then(|_| fs::read_to_string(find_run()?.join(PASSWORD)).ok())
}

pub(crate) fn person_config_name(name: &str) -> String {
    format!("user-{name}.json")
}

/// The config that a run has for the person whom `--as` names.
pub(crate) fn person_config(run: &Path, name: &str) -> Result<PathBuf, Failure> {
    let files = fs::read_dir(run).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut people: Vec<_> = files
        .filter_map(|file| Some(file.to_str()?.strip_prefix("user-")?.strip_suffix(".json")?.to_owned()))
        .collect();
    if people.iter().any(|person| person == name) {
        return Ok(run.join(person_config_name(name)));
    }
    people.sort();
    Err(Failure::new(Kind::Usage, format!("`weave dev` offers no person `{name}`")).hint(format!(
        "name one of {}; or list others under `people` in weave-dev.yaml and restart `weave dev`",
        people.join(", ")
    )))
}

pub(crate) fn claim(folder: &Path) -> Result<Claim, Failure> {
    let (link, lock) = (folder.join(LINK), folder.join(LOCK));
    let unwritable = |path: &Path, error| {
        Failure::new(Kind::Config, format!("cannot make {}", path.display()))
            .because(&error)
            .hint("the folder of the list of agents must be writable; remove what is in the way")
    };
    let opened = fs::create_dir_all(lock.parent().unwrap_or(folder))
        .and_then(|()| File::options().append(true).create(true).open(&lock))
        .map_err(|error| unwritable(&lock, error))?;
    opened.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Failure::new(Kind::Usage, format!("`weave dev` is already running in {}", folder.display()))
                .hint("stop that one first")
        }
        TryLockError::Error(error) => unwritable(&lock, error),
    })?;
    // What a killed run left.
    own_directory(folder).map_or(Ok(()), fs::remove_dir_all).map_err(|error| unwritable(&link, error))?;
    match fs::remove_file(&link) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unwritable(&link, error)),
        _ => Ok(Claim { folder: folder.to_owned(), _lock: opened }),
    }
}

impl Developer {
    pub(crate) fn config_name(self) -> &'static str {
        match self {
            Self::Caller => "caller.json",
            Self::Approver => "approver.json",
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // A link that stays leads nowhere, and the next run replaces it.
        let _ = fs::remove_file(self.folder.join(LINK));
    }
}

pub(crate) fn socket_name(index: usize) -> String {
    format!("{index}.sock")
}

/// Where the folder's link leads, if a run of this user's made both. A link can also come with a checkout,
/// with a copy of the folder, or from another user who can write to a folder above ours.
fn own_directory(folder: &Path) -> Option<PathBuf> {
    let is_own = |metadata: &Metadata| metadata.uid() == rustix::process::geteuid().as_raw();
    let link = folder.join(LINK);
    fs::symlink_metadata(&link).ok().filter(is_own)?;
    let dir = fs::read_link(link).ok().filter(|dir| dir.is_absolute())?;
    fs::symlink_metadata(&dir).ok().filter(|dir| dir.is_dir() && is_own(dir) && dir.mode() & 0o077 == 0)?;
    (fs::read(dir.join(PROJECT)).ok()? == folder.as_os_str().as_bytes()).then_some(dir)
}
