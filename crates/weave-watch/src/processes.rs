//! Which processes have a file open, from `/proc`.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A descriptor's entry in `/proc` has this permission if it is open for writing.
const WRITABLE: u32 = 0o200;

/// Those of `paths` that are open for writing now, each with its writer's process ID.
///
/// It finds only processes that this one may inspect: usually the same user's, in the same container, on Linux.
pub fn writers<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Vec<(&'a Path, u32)> {
    let targets: Vec<_> =
        paths.into_iter().filter_map(|path| Some((path, path.canonicalize().ok()?))).collect();
    if targets.is_empty() {
        return Vec::new();
    }
    let mut found = Vec::new();
    for process in entries(Path::new("/proc")) {
        let Some(id) = process.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        for descriptor in entries(&process.join("fd")) {
            let Ok(opened) = fs::read_link(&descriptor) else { continue };
            // Names are compared first, since following a stranger's descriptor could hang on a dead mount.
            let named = targets.iter().filter(|(_, target)| target.file_name() == opened.file_name());
            found.extend(
                named.filter(|(_, target)| writes_to(&descriptor, target)).map(|(path, _)| (*path, id)),
            );
        }
    }
    found
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn writes_to(descriptor: &Path, target: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    descriptor.symlink_metadata().is_ok_and(|entry| entry.mode() & WRITABLE != 0)
        && inode(descriptor).is_some_and(|opened| inode(target) == Some(opened))
}
