//! Policy bundles, as `opa build` makes them.

mod archive;
mod contents;
mod location;
mod poller;
mod signature;
mod version;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use reqwest::Url;

pub(super) use self::poller::{BundlePoller, follow, kept_file, load};
pub use self::version::BundleVersion;
use self::{location::Location, signature::Key};
use crate::{PolicyError, ServerAccess, remote};

const FILE_INTERVAL: Duration = Duration::from_millis(250);
const SERVER_INTERVAL: Duration = Duration::from_secs(10);

/// Where a bundle of policies and data comes from, and who must have signed it.
#[derive(Clone)]
#[must_use]
pub struct Bundle {
    location: Location,
    key: Option<Key>,
    scope: String,
    interval: Duration,
    folder: Option<PathBuf>,
    is_read_only: bool,
}

impl Bundle {
    /// A `.tar.gz` file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::at(Location::File(path.into()), FILE_INTERVAL)
    }

    /// An HTTPS address, or an HTTP one on loopback.
    pub fn url(url: &str, access: ServerAccess) -> Result<Self, PolicyError> {
        let url = Url::parse(url).ok().filter(remote::is_private);
        let url = url
            .ok_or_else(|| PolicyError::Bundle("its URL must be https://, or http:// on loopback".into()))?;
        remote::ServerClient::new(&url, access.clone()).map_err(PolicyError::Bundle)?;
        Ok(Self::at(Location::Server(url, access), SERVER_INTERVAL))
    }

    /// Takes only a bundle that was signed for one of the public keys in this PEM file, and is newer than the last.
    pub fn public_key(self, path: impl Into<PathBuf>) -> Self {
        Self { key: Some(Key::Public(path.into())), ..self }
    }

    /// The same for a secret that is shared with the signer.
    pub fn secret(self, read: impl Fn() -> Result<String, String> + Send + Sync + 'static) -> Self {
        Self { key: Some(Key::Secret(Arc::new(read))), ..self }
    }

    /// The scope that the signature must name. By default it must name none.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: scope.into(), ..self }
    }

    /// How often to look for a new bundle. By default every 250 ms for a file, and every 10 seconds at a server.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(FILE_INTERVAL), ..self }
    }

    /// Keeps the last good bundle in `folder`. A start falls back on it, and takes no older one.
    pub fn keep_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Leaves that folder as it is, for a tool that runs beside an agent.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Fails unless the key can be used. It opens no socket.
    pub fn check_key(&self) -> Result<(), PolicyError> {
        self.key.iter().try_for_each(|key| key.read().map(drop)).map_err(PolicyError::Bundle)
    }

    fn at(location: Location, interval: Duration) -> Self {
        Self { location, key: None, scope: String::new(), interval, folder: None, is_read_only: false }
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bundle").field(&self.location.to_string()).finish()
    }
}
