use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{fs::Mode, process::umask};
use tokio::net::{UnixListener, UnixStream};

/// The name of a socket that only this user can reach. It is removed on drop.
pub(super) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    pub(super) async fn bind(path: &Path) -> io::Result<(UnixListener, Self)> {
        if is_dead_socket(path).await {
            fs::remove_file(path)?;
        }
        // Setting the mode afterwards would leave a moment in which another user could connect.
        let usual = umask(Mode::XUSR | Mode::RWXG | Mode::RWXO);
        let listener = UnixListener::bind(path);
        umask(usual);
        Ok((listener?, Self { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino() }))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // Something else may have taken the name since.
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}

async fn is_dead_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
