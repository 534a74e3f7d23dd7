use std::sync::Arc;

use weave_a2a::async_trait;
use weave_id::SpiffeId;
use weave_transport::{Address, ResolveError, Resolver};

/// The first of several resolvers that has an address.
pub(super) struct InOrder(pub(super) Vec<Arc<dyn Resolver>>);

#[async_trait]
impl Resolver for InOrder {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        let mut failure = ResolveError::Unknown;
        for resolver in &self.0 {
            match resolver.resolve(id).await {
                Ok(address) => return Ok(address),
                Err(ResolveError::Unknown) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn avoid(&self, id: &SpiffeId, address: &Address) -> bool {
        self.0.iter().any(|resolver| resolver.avoid(id, address))
    }
}
