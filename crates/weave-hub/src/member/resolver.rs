use std::sync::Arc;

use weave_a2a::async_trait;
use weave_agent::Search;
use weave_id::SpiffeId;
use weave_transport::{Address, ResolveError, Resolver};

use super::answers::{Answers, FRESH_FOR, Need, RECHECK_AFTER};

/// Addresses from the hub. It cannot change who answers: the handshake checks the ID that was asked for.
pub(super) struct HubResolver {
    pub(super) answers: Arc<Answers>,
    pub(super) hub: SpiffeId,
    /// Whether another resolver is asked if this one has no address.
    pub(super) has_fallback: bool,
}

#[async_trait]
impl Resolver for HubResolver {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        if *id == self.hub {
            return Err(ResolveError::Unknown);
        }
        let known = self.answers.book.pick(id);
        let is_in_doubt = known.as_ref().map_or(!self.has_fallback, |known| known.has_failed);
        let max_age = if is_in_doubt { RECHECK_AFTER } else { FRESH_FOR };
        let need = Need { max_age, can_do_without: known.is_some() || self.has_fallback };
        if let Some(known) = known.filter(|known| known.learnt_at.is_some_and(|at| at.elapsed() < max_age)) {
            return Ok(known.address);
        }
        let asked = self.answers.get(&Search::default().agent(id.as_str()), need).await;
        // An agent that the hub has forgotten is most likely where it was.
        match (self.answers.book.pick(id), asked) {
            (Some(known), _) => Ok(known.address),
            (None, Ok(_)) => Err(ResolveError::Unregistered),
            (None, Err(error)) => Err(ResolveError::unavailable(format!("the hub cannot be asked: {error}"))),
        }
    }

    fn avoid(&self, id: &SpiffeId, address: &Address) -> bool {
        self.answers.book.avoid(id, address)
    }
}
