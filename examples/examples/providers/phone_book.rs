use std::collections::HashMap;

use parking_lot::Mutex;
use weave::{
    a2a::async_trait,
    id::SpiffeId,
    transport::{Address, ResolveError, Resolver},
};

/// Addresses that are listed while the program runs. A real one would ask a service registry.
#[derive(Default)]
pub(crate) struct PhoneBook(Mutex<HashMap<SpiffeId, Address>>);

impl PhoneBook {
    pub(crate) fn list(&self, id: SpiffeId, address: Address) {
        self.0.lock().insert(id, address);
    }
}

#[async_trait]
impl Resolver for PhoneBook {
    async fn resolve(&self, id: &SpiffeId) -> Result<Address, ResolveError> {
        self.0.lock().get(id).cloned().ok_or(ResolveError::Unknown)
    }
}
