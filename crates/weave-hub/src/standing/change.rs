//! What a change does to a standing.

use std::collections::BTreeSet;

use weave_a2a::{Error, Timestamp};
use weave_id::SpiffeId;

use super::wire::{Standing, StandingChange, Suspension};

const MAX_CAPABILITIES: usize = 64;
const MAX_CAPABILITY_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 1024;

impl StandingChange {
    pub(super) fn check(&self, operator: &SpiffeId) -> Result<(), Error> {
        let is_name = |name: &String| {
            (1..=MAX_CAPABILITY_BYTES).contains(&name.len())
                && !name.contains(|c: char| c.is_control() || c.is_whitespace())
        };
        for (field, names) in [("grant", &self.grant), ("revoke", &self.revoke)] {
            if names.len() > MAX_CAPABILITIES || !names.iter().all(is_name) {
                let rule = format!("up to {MAX_CAPABILITIES} names of 1 to {MAX_CAPABILITY_BYTES} bytes");
                return Err(Error::invalid_field(field, format!("expected {rule}, with no spaces")));
            }
        }
        if self.grant.iter().any(|name| self.revoke.contains(name)) {
            return Err(Error::invalid_field("revoke", "names a capability that is also granted"));
        }
        if self.trust.flatten().is_some_and(|score| score > 100) {
            return Err(Error::invalid_field("trust", "expected a score from 0 to 100"));
        }
        let suspends = self.suspended == Some(true);
        match &self.reason {
            Some(_) if !suspends => Err(Error::invalid_field("reason", "is only for a suspension")),
            Some(reason) if reason.len() > MAX_REASON_BYTES => {
                Err(Error::invalid_field("reason", format!("is longer than {MAX_REASON_BYTES} bytes")))
            }
            _ if suspends && self.subject == *operator => {
                Err(Error::invalid_field("subject", "an operator who suspended itself could not resume"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn applied_to(
        &self,
        before: Option<&Standing>,
        operator: &SpiffeId,
    ) -> Result<Standing, Error> {
        let held = before.into_iter().flat_map(|before| &before.capabilities);
        let capabilities: BTreeSet<_> =
            held.chain(&self.grant).filter(|name| !self.revoke.contains(name)).collect();
        if capabilities.len() > MAX_CAPABILITIES {
            return Err(Error::invalid_field(
                "grant",
                format!("an ID may hold {MAX_CAPABILITIES} capabilities"),
            ));
        }
        let (now, earlier) = (Timestamp::now(), before.and_then(|before| before.suspension.as_ref()));
        let suspension = match self.suspended {
            None => earlier.cloned(),
            Some(false) => None,
            Some(true) => Some(Suspension {
                reason: self.reason.clone().unwrap_or_default(),
                by: Some(operator.clone()),
                at: earlier.map_or(now, |earlier| earlier.at),
            }),
        };
        Ok(Standing {
            subject: self.subject.clone(),
            capabilities: capabilities.into_iter().cloned().collect(),
            trust: self.trust.unwrap_or(before.and_then(|before| before.trust)),
            suspension,
            changed_by: Some(operator.clone()),
            changed_at: now,
        })
    }
}

impl Standing {
    pub(super) fn says_the_same_as(&self, other: &Self) -> bool {
        self.capabilities == other.capabilities
            && self.trust == other.trust
            && self.suspension == other.suspension
    }

    /// Leaves what agents need in order to decide calls.
    pub(super) fn redact(&mut self) {
        self.changed_by = None;
        if let Some(suspension) = &mut self.suspension {
            (suspension.reason, suspension.by) = (String::new(), None);
        }
    }
}
