use std::net::SocketAddr;

use weave_id::SpiffeId;

use crate::StartError;

/// Why a mesh did not start. None of its members is left running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MeshError {
    /// No member was added.
    #[error("a mesh needs at least one member")]
    Empty,
    /// Two members share a name.
    #[error("two members are named {0:?}; calls could not tell them apart")]
    DuplicateName(String),
    /// Two members share an identity.
    #[error("two members are {0}; each needs an identity of its own")]
    DuplicateId(SpiffeId),
    /// Two members would each open the same port.
    #[error(
        "two members would listen on {0}; give each its own port, make one internal, or have the mesh listen"
    )]
    DuplicateAddress(SocketAddr),
    /// The mesh was given a port that would lead to nobody.
    #[error("the mesh is to listen on {0}, but all of its members are internal")]
    AllInternal(SocketAddr),
    /// One member could not start.
    #[error("the member {name:?} cannot start")]
    #[non_exhaustive]
    Member {
        /// Its name.
        name: String,
        /// Why.
        source: StartError,
    },
    /// The shared port could not be opened, or signals cannot be caught.
    #[error(transparent)]
    Process(StartError),
}
