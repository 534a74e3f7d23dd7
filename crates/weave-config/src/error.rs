use std::{fmt, io, net::SocketAddr};

use weave_agent::{StartError, mesh::MeshError};
use weave_id::SpiffeId;
use weave_identity::{IdentityError, NoSvid};

/// Why a configuration cannot be used: where the setting came from, its key and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub(crate) origin: String,
    pub(crate) line: Option<u64>,
    pub(crate) key: String,
    pub(crate) problem: String,
}

/// Why an agent or a client could not be set up from its configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The configuration, or a policy that it names, is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The configured identity cannot be had.
    #[error("{0}; {hint}", hint = identity_hint(.0))]
    Identity(IdentityError),
    /// A port cannot be opened.
    #[error("cannot listen on {0}: {1}; {hint}", hint = listen_hint(.1))]
    Listen(SocketAddr, io::Error),
    /// The configured store cannot be opened.
    #[error("`tasks.store` cannot be opened")]
    Store(#[source] weave_a2a::BoxError),
    /// The agent could not start.
    #[error(transparent)]
    Start(StartError),
    /// `WEAVE_CHECK_REPLAY` is set, and the program starts its agent in place of running it.
    #[error(
        "WEAVE_CHECK_REPLAY is set, so the agent does not start; call `run` or `check_replay` in place of `start`"
    )]
    CheckAskedFor,
    /// A member of a mesh could not be set up.
    #[error("the member {name:?} cannot be set up")]
    #[non_exhaustive]
    Member {
        /// Its name.
        name: String,
        /// Why.
        source: Box<SetupError>,
    },
    /// A mesh could not start.
    #[error(transparent)]
    Mesh(MeshError),
}

impl SetupError {
    /// The part of the message that says how to mend it, where that stands apart from the cause.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Identity(error) => Some(identity_hint(error)),
            Self::Listen(_, error) => Some(listen_hint(error).to_owned()),
            Self::Member { source, .. } => source.hint(),
            _ => None,
        }
    }
}

impl From<IdentityError> for SetupError {
    fn from(error: IdentityError) -> Self {
        Self::Identity(error)
    }
}

impl From<StartError> for SetupError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Identity(error) => Self::Identity(error),
            StartError::Listen(address, error) => Self::Listen(address, error),
            other => Self::Start(other),
        }
    }
}

impl From<MeshError> for SetupError {
    fn from(error: MeshError) -> Self {
        match error {
            MeshError::Member { name, source, .. } => Self::Member { name, source: Box::new(source.into()) },
            other => Self::Mesh(other),
        }
    }
}

fn identity_hint(error: &IdentityError) -> String {
    match error {
        IdentityError::WrongId { expected, found } => wrong_id_hint(expected, found),
        IdentityError::Startup { id, cause, .. } => no_svid_hint(id, cause),
        IdentityError::File { .. } => {
            "put a current certificate, its key and its CA in the files that `identity` names".to_owned()
        }
        IdentityError::BundleEndpoint(..) => {
            "see that domain's entry under `identity.bundle_endpoints`".to_owned()
        }
        _ => "have the provider under `identity` issue a current SVID for this agent".to_owned(),
    }
}

fn no_svid_hint(id: &SpiffeId, cause: &NoSvid) -> String {
    match cause {
        NoSvid::OtherIds(found) if !found.is_empty() => wrong_id_hint(id, &found[0]),
        NoSvid::NotRegistered => format!(
            "the Workload API runs, but has no entry for this process; register it, as with `spire-server entry \
             create -spiffeID {id} -parentID NODE -selector unix:uid:{}`, or correct the entry's selectors",
            rustix::process::geteuid().as_raw()
        ),
        NoSvid::OtherHints => "correct `identity.spiffe_hint`, or give the entry that hint".to_owned(),
        NoSvid::Unreachable => {
            "no Workload API answers there; run one (a SPIRE agent, or `weave dev` locally) and \
            name its socket in `identity.spiffe_endpoint` or SPIFFE_ENDPOINT_SOCKET"
                .to_owned()
        }
        _ => "have the Workload API issue a current SVID for this agent".to_owned(),
    }
}

fn wrong_id_hint(expected: &SpiffeId, found: &SpiffeId) -> String {
    let (ours, theirs) = (expected.trust_domain(), found.trust_domain());
    let name = expected.path().rsplit('/').next().unwrap_or_default();
    match found.path().strip_suffix(&format!("/{name}")) {
        _ if ours != theirs => {
            format!("set `agent.trust_domain` to {theirs}, or get an SVID from the CA of {ours}")
        }
        Some(start) => {
            format!("set `agent.id_template` to \"{start}/{{name}}\", or get an SVID for {expected}")
        }
        None => format!("set `agent.spiffe_id` to {found}, or get an SVID for {expected}"),
    }
}

pub(crate) fn listen_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop the process that holds the port, or set another `server.port`",
        io::ErrorKind::PermissionDenied => "a port below 1024 needs privileges; set another `server.port`",
        _ => "set `server.host` to an address of this machine",
    }
}

impl ConfigError {
    /// The full key at fault, such as `server.port`, unless it is the whole file.
    pub fn key(&self) -> Option<&str> {
        Some(self.key.as_str()).filter(|key| !key.is_empty())
    }

    /// The line of the key in the file or, if the key is missing, of its section.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, line, key, problem } = self;
        let origin = line.map_or_else(|| origin.clone(), |line| format!("{origin}:{line}"));
        let text = match self.key() {
            Some(_) => format!("{origin}: `{key}`: {problem}"),
            None => format!("{origin}: {problem}"),
        };
        // Keys and values are quoted from the file, and must not steer the terminal that shows them.
        f.write_str(&text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"))
    }
}
