use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{fs::Mode, process::umask};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use super::address::Address;

pub(super) type Stream = Either<TcpStream, UnixStream>;

pub(super) enum Listener {
    Tcp(TcpListener, Address),
    Unix(SocketFile),
}

/// A listening socket whose name is removed on drop.
pub(super) struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    pub(super) async fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Loopback(address) => {
                let listener = TcpListener::bind(address).await?;
                let bound = Address::Loopback(listener.local_addr()?);
                Ok(Self::Tcp(listener, bound))
            }
            Address::Unix(path) => SocketFile::bind(path).await.map(Self::Unix),
        }
    }

    /// With the port that was chosen, if any would do.
    pub(super) fn address(&self) -> Address {
        match self {
            Self::Tcp(_, address) => address.clone(),
            Self::Unix(socket) => Address::Unix(socket.path.clone()),
        }
    }

    pub(super) async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener, _) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Either::Left(stream))
            }
            Self::Unix(socket) => Ok(Either::Right(socket.listener.accept().await?.0)),
        }
    }
}

impl SocketFile {
    async fn bind(path: &Path) -> io::Result<Self> {
        if is_dead_socket(path).await {
            fs::remove_file(path)?;
        }
        // Setting the mode afterwards would leave a moment in which another user could connect.
        let usual = umask(Mode::XUSR | Mode::RWXG | Mode::RWXO);
        let listener = UnixListener::bind(path);
        umask(usual);
        Ok(Self { listener: listener?, path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino() })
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
