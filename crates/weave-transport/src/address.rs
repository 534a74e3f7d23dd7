use std::{
    fmt,
    net::{Ipv6Addr, SocketAddr},
    str::FromStr,
};

use http::uri::Authority;
use rustls::pki_types::ServerName;

/// Stands for the address of a peer that is reached with no socket.
pub(crate) const THIS_PROCESS: &str = "this-process";

/// Where a peer listens: `host:port`, with an IPv6 host in brackets. Cheap to clone.
///
/// An address only says where to dial. Who answers is decided by the certificate.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    authority: Authority,
    port: u16,
}

/// Why a text is not an [`Address`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// The text has a scheme, a path or a user.
    #[error("an address is just host:port, with no scheme, user or path")]
    Url,
    /// The port is absent.
    #[error("the address has no port; write host:port")]
    MissingPort,
    /// The port is not a number in range.
    #[error("the port must be a number from 1 to 65535")]
    Port,
    /// An IPv6 host lacks its brackets.
    #[error("an IPv6 address needs brackets, as in [::1]:8443")]
    Brackets,
    /// The host is malformed.
    #[error("the host is neither a DNS name nor an IP address")]
    Host,
}

impl Address {
    /// The DNS name or IP address, without brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn this_process() -> Self {
        Self { authority: Authority::from_static(THIS_PROCESS), port: 0 }
    }

    pub(crate) fn with_port(&self, port: u16) -> Result<Self, AddressError> {
        format!("{}:{port}", self.authority.host()).parse()
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.authority
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if text.contains(['/', '@']) {
            return Err(AddressError::Url);
        }
        let (host, port) =
            text.rsplit_once(':').filter(|_| !text.ends_with(']')).ok_or(AddressError::MissingPort)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) => format!("[{}]", ip.parse::<Ipv6Addr>().map_err(|_| AddressError::Host)?),
            None if host.contains(':') => return Err(AddressError::Brackets),
            None if ServerName::try_from(host).is_err() => return Err(AddressError::Host),
            None => host.to_ascii_lowercase(),
        };
        let port = port.parse().ok().filter(|port| *port != 0).ok_or(AddressError::Port)?;
        let authority = format!("{host}:{port}").try_into().map_err(|_| AddressError::Host)?;
        Ok(Self { authority, port })
    }
}

impl TryFrom<SocketAddr> for Address {
    type Error = AddressError;

    fn try_from(address: SocketAddr) -> Result<Self, AddressError> {
        address.to_string().parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.authority.as_str())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.authority.as_str(), f)
    }
}
