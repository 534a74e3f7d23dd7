//! What the operator says about other agents: their names, their grants, and which of them have no SPIFFE ID.

mod external;
mod roster;
mod standing;

pub(crate) use self::standing::{StandingChanges, StandingTable};
pub use self::{
    external::{ExternalError, ExternalPeer},
    roster::{Roster, UnknownTarget},
    standing::{LiveStanding, Standing},
};
