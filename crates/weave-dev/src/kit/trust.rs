//! The cluster's certificate authorities, and the identities that they have issued.

use std::{collections::HashMap, sync::Arc, time::Duration};

use weave_id::{SpiffeId, TrustDomain};
use weave_identity::{Bundles, Credentials, Identity, IdentityProvider, Svid};

use super::KitError;
use crate::{DevCa, DevError, ManualProvider};

pub(super) const LIFETIME: Duration = Duration::from_secs(60 * 60);

/// Everyone holds every domain's bundle, so an agent's `allowed_trust_domains` alone decides whom it accepts.
#[derive(Default)]
pub(super) struct Trust {
    authorities: HashMap<TrustDomain, DevCa>,
    bundles: Bundles,
    holders: HashMap<SpiffeId, Holder>,
}

struct Holder {
    provider: ManualProvider,
    /// Kept, since none can be made while the SVID is withdrawn or expired.
    identity: Identity,
    /// `None` while it is withdrawn.
    svid: Option<Svid>,
}

impl Trust {
    /// The provider of `id`, which gets its first SVID if it is new.
    pub(super) fn provider(&mut self, id: &SpiffeId) -> Result<Arc<dyn IdentityProvider>, DevError> {
        Ok(Arc::new(self.holder(id)?.provider.clone()))
    }

    /// An identity that accepts every domain there is so far.
    pub(super) fn identity(&mut self, id: &SpiffeId) -> Result<Identity, DevError> {
        let identity = self.holder(id)?.identity.clone();
        Ok(identity.allow_trust_domains(self.authorities.keys().cloned()))
    }

    pub(super) fn require(&self, id: SpiffeId) -> Result<SpiffeId, KitError> {
        if self.holders.contains_key(&id) { Ok(id) } else { Err(KitError::Unknown(id)) }
    }

    pub(super) fn rotate(&mut self, id: &SpiffeId, lifetime: Duration) -> Result<Svid, DevError> {
        let svid = self.issue(id, lifetime)?;
        self.hand_out(id, Some(svid.clone()));
        Ok(svid)
    }

    pub(super) fn withdraw(&mut self, id: &SpiffeId) {
        self.hand_out(id, None);
    }

    /// Whoever has no valid SVID gets none from the new authority either.
    pub(super) fn replace_authorities(&mut self) -> Result<(), DevError> {
        for (domain, authority) in &mut self.authorities {
            *authority = DevCa::new(domain.clone())?;
            self.bundles.insert(domain.clone(), vec![authority.root().clone()]);
        }
        for (id, holder) in &mut self.holders {
            if holder.provider.credentials().borrow().svid().is_ok() {
                holder.svid = Some(self.authorities[id.trust_domain()].issue(id, LIFETIME)?);
            }
            holder.publish(&self.bundles);
        }
        Ok(())
    }

    fn holder(&mut self, id: &SpiffeId) -> Result<&Holder, DevError> {
        if !self.holders.contains_key(id) {
            let svid = self.issue(id, LIFETIME)?;
            let provider = ManualProvider::new(Credentials::new(svid.clone(), self.bundles.clone()));
            let identity = Identity::new(id.clone(), Arc::new(provider.clone()))?;
            self.holders.insert(id.clone(), Holder { provider, identity, svid: Some(svid) });
        }
        Ok(&self.holders[id])
    }

    fn issue(&mut self, id: &SpiffeId, lifetime: Duration) -> Result<Svid, DevError> {
        let domain = id.trust_domain();
        if !self.authorities.contains_key(domain) {
            let authority = DevCa::new(domain.clone())?;
            self.bundles.insert(domain.clone(), vec![authority.root().clone()]);
            self.authorities.insert(domain.clone(), authority);
            self.holders.values().for_each(|holder| holder.publish(&self.bundles));
        }
        self.authorities[domain].issue(id, lifetime)
    }

    fn hand_out(&mut self, id: &SpiffeId, svid: Option<Svid>) {
        if let Some(holder) = self.holders.get_mut(id) {
            holder.svid = svid;
            holder.publish(&self.bundles);
        }
    }
}

impl Holder {
    fn publish(&self, bundles: &Bundles) {
        self.provider.set(match &self.svid {
            Some(svid) => Credentials::new(svid.clone(), bundles.clone()),
            None => Credentials::withdrawn("the test withdrew it", bundles.clone()),
        });
    }
}
