//! Lends sqlx a TLS connection of our own making. It takes no stream, so it dials a private Unix socket.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
};

use rustls::{ClientConfig, pki_types::ServerName};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, split},
    net::{TcpStream, UnixListener},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// The protocol's `SSLRequest`: a length and a code.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// Linux has sockets that need no file, so a read-only file system will do.
const IS_ABSTRACT: bool = cfg!(target_os = "linux");

/// Where sqlx looks for the socket.
struct Folder(PathBuf);

/// Gives `open` options that are good for one connection, which goes to `address` under `config`.
pub(super) async fn through<T, F: Future<Output = sqlx::Result<T>>>(
    address: &str,
    config: Arc<ClientConfig>,
    options: PgConnectOptions,
    open: impl FnOnce(PgConnectOptions) -> F,
) -> sqlx::Result<T> {
    let server = handshake(address, config, &options).await?;
    let folder = Folder::new()?;
    let listener = UnixListener::bind(folder.0.join(format!(".s.PGSQL.{}", options.get_port())))?;
    let opening = open(options.socket(&folder.0).ssl_mode(PgSslMode::Disable));
    let relaying = async { relay(&listener, server).await.map_err(sqlx::Error::Io) };
    Ok(futures::future::try_join(opening, relaying).await?.0)
}

async fn handshake(
    address: &str,
    config: Arc<ClientConfig>,
    options: &PgConnectOptions,
) -> sqlx::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(options.get_host().to_owned()).map_err(io::Error::other)?;
    let mut server = TcpStream::connect((address, options.get_port())).await?;
    server.set_nodelay(true)?;
    server.write_all(&SSL_REQUEST).await?;
    if server.read_u8().await? != b'S' {
        return Err(sqlx::Error::Tls("server does not support TLS".into()));
    }
    Ok(TlsConnector::from(config).connect(name, server).await?)
}

/// Returns once sqlx has dialled. The bytes are then carried until either side closes.
async fn relay(listener: &UnixListener, server: TlsStream<TcpStream>) -> io::Result<()> {
    let mut client = loop {
        let (client, _) = listener.accept().await?;
        // Another process must not get a connection that our client certificate has logged in.
        if client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed())) {
            break client;
        }
    };
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), split(server));
        tokio::select! {
            _ = copy(&mut from_client, &mut to_server) => {}
            _ = copy(&mut from_server, &mut to_client) => {}
        }
    });
    Ok(())
}

impl Folder {
    fn new() -> io::Result<Self> {
        let name = format!("weave-{:016x}", fastrand::u64(..));
        if IS_ABSTRACT {
            return Ok(Self(format!("\0{name}").into()));
        }
        let path = std::env::temp_dir().join(name);
        DirBuilder::new().mode(0o700).create(&path).map(|()| Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !IS_ABSTRACT {
            fs::remove_dir_all(&self.0).ok();
        }
    }
}
