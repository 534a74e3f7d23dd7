//! Where a proxy may listen: only where no other machine can reach it.

use std::{fmt, io, net::SocketAddr, path::PathBuf, str::FromStr};

use weave::{agent::LocalListener, client::plain_http::listening_address};

use super::socket_file::SocketFile;

#[derive(Debug, Clone)]
pub(super) enum Address {
    Loopback(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// The listener, and the file that names it for as long as it is kept.
    pub(super) async fn bind(&self) -> io::Result<(LocalListener, Option<SocketFile>)> {
        match self {
            Self::Loopback(address) => Ok((LocalListener::bind(*address).await?, None)),
            Self::Unix(path) => {
                SocketFile::bind(path).await.map(|(socket, file)| (socket.into(), Some(file)))
            }
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_path = (text.contains('/') || text.ends_with(".sock")) && !text.contains("://");
        if let Some(path) = text.strip_prefix("unix:").or(is_path.then_some(text)) {
            return match path.trim_start_matches('/') {
                "" => Err("expected the path of a socket"),
                _ => Ok(Self::Unix(path.into())),
            };
        }
        match listening_address(text) {
            Some(address) if address.ip().is_loopback() => Ok(Self::Loopback(address)),
            _ => Err("whoever reaches the proxy borrows its identity, so it listens only on a loopback \
                address such as 127.0.0.1:8080, or on a Unix socket given as unix:PATH"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loopback(address) => write!(f, "http://{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
