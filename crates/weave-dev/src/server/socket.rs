use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use futures::{Stream, StreamExt, future::ready};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;

const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#');

/// A socket's name in the file system, which is removed on drop.
#[derive(Debug)]
pub(super) struct SocketFile(PathBuf);

impl SocketFile {
    /// Listens at `path` for processes of our own user, and root's.
    pub(super) async fn bind(
        path: &Path,
    ) -> io::Result<(Self, impl Stream<Item = io::Result<UnixStream>> + use<>)> {
        let path = std::path::absolute(path)?;
        if is_abandoned(&path).await {
            fs::remove_file(&path)?;
        }
        let listener = UnixListener::bind(&path)?;
        let file = Self(path);
        fs::set_permissions(&file.0, Permissions::from_mode(0o600))?;
        // Another user could have connected before the mode was set.
        let owner = fs::metadata(&file.0)?.uid();
        let is_owner =
            move |peer: &UnixStream| peer.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid()));
        Ok((
            file,
            UnixListenerStream::new(listener).filter(move |peer| ready(peer.as_ref().map_or(true, is_owner))),
        ))
    }

    /// The path as a URI, with the characters that mean something in one escaped.
    pub(super) fn endpoint(&self) -> String {
        format!("unix://{}", percent_encode(self.0.as_os_str().as_encoded_bytes(), SPECIAL))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // Its directory may be gone already.
        let _ = fs::remove_file(&self.0);
    }
}

/// A killed server leaves its socket behind. Any other file, and a socket in use, is not ours to remove.
async fn is_abandoned(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
