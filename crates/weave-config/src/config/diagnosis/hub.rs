//! The hub. A handshake is all that it is asked for.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use weave_a2a::Timestamp;
use weave_authz::{AuditLevel, AuditLog, Direction, Enforcer, Mode, Rules};
use weave_hub::{Member, Reporter};
use weave_id::SpiffeId;
use weave_identity::Identity;
use weave_transport::TransportError;

use super::Diagnosis;
use crate::Config;

const CHECK: &str = "hub";

impl Config {
    pub(super) async fn diagnose_hub(
        &self,
        identity: Option<&Identity>,
        patience: Duration,
    ) -> Vec<Diagnosis> {
        let Some((section, hub)) = self.sections.hub.as_ref().zip(self.hub_id()) else { return Vec::new() };
        let Some(identity) = identity else { return vec![Diagnosis::skipped(CHECK, "needs an identity")] };
        let no_calls = Enforcer::new(Arc::new(Rules::new(Vec::new())), Mode::Strict, AuditLog::off());
        let member = match self.member(identity.clone(), &no_calls, None) {
            Ok(Some(member)) => member,
            Ok(None) => return Vec::new(),
            Err(error) => return vec![Diagnosis::failed(CHECK, error)],
        };
        let transport = self.transport(identity.clone(), Some(member.resolver()));
        let listing = if section.registers() { &Member::OPERATIONS[..] } else { &Member::OPERATIONS[..1] };
        let needed: Vec<_> =
            listing.iter().copied().chain(section.reports_calls().then_some(Reporter::OPERATION)).collect();
        let (reached, refused) = tokio::join!(
            timeout(patience, transport.connect(hub)),
            timeout(patience, self.refused_by_own_policy(hub, &needed))
        );
        let reached = match reached {
            Ok(Ok(peer)) => withheld_standing(&member, patience).await.unwrap_or_else(|| {
                Diagnosis::ok(CHECK, format!("{hub}, until {}", Timestamp::from(peer.expires_at())))
            }),
            Ok(Err(error)) => Diagnosis::failed(CHECK, &error).hint(mend(&error)),
            Err(_) => Diagnosis::failed(CHECK, format!("no answer within {patience:?}"))
                .hint("check `hub.address`, and any firewall on the way"),
        };
        let is_unfindable = section.registers()
            && !section.advertises()
            && self.sections.server.public_url.is_none()
            && self.sections.server.address().ip().is_unspecified();
        let unfindable = is_unfindable.then(|| {
            Diagnosis::warning(CHECK, "the agent registers as localhost, so other machines cannot call it")
                .hint("set `hub.advertise` or `server.public_url`")
        });
        [Some(reached), refused.ok().flatten(), unfindable, self.stored_standing(&member)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// A policy that cannot be loaded has a finding of its own.
    async fn refused_by_own_policy(&self, hub: &SpiffeId, operations: &[&str]) -> Option<Diagnosis> {
        let (enforcer, roster) = (self.enforcer_with(AuditLog::off()).ok()?, self.roster());
        let mut refused = Vec::new();
        for &operation in operations {
            let input = roster.input(Direction::Outbound, self.id.clone(), hub.clone(), operation);
            if enforcer.check(&input, AuditLevel::Debug).await.is_err() {
                refused.push(operation);
            }
        }
        (!refused.is_empty()).then(|| {
            Diagnosis::warning(CHECK, format!("our own policy refuses {}", refused.join(", ")))
                .hint(format!("allow them where `input.callee_spiffe_id` is {hub}"))
        })
    }

    fn stored_standing(&self, member: &Member) -> Option<Diagnosis> {
        match member.stored_suspensions() {
            Ok(suspended) => suspended.contains(&self.id).then(|| {
                Diagnosis::warning(CHECK, "this agent was suspended when it last heard from the hub")
                    .hint("an operator can lift that at the hub")
            }),
            Err(error) => Some(
                Diagnosis::failed(CHECK, error)
                    .hint("remove the file while the hub is up; the agent then fetches the standing anew"),
            ),
        }
    }
}

/// A hub that completes the handshake may still not say who is suspended.
async fn withheld_standing(member: &Member, patience: Duration) -> Option<Diagnosis> {
    let problem = match timeout(patience, member.probe_standing()).await {
        Ok(answer) => answer.err()?.to_string(),
        Err(_) => format!("no answer within {patience:?}"),
    };
    let finding = Diagnosis::failed(CHECK, format!("the hub does not say who is suspended: {problem}"));
    Some(finding.hint("the hub's policy must allow `WatchStanding` to this ID, and its store must be up"))
}

fn mend(error: &TransportError) -> String {
    match error {
        TransportError::WrongIdentity { found, .. } => {
            format!("correct `hub.address` or, if {found} is the hub, `hub.spiffe_id`")
        }
        TransportError::UntrustedPeer { .. } | TransportError::Refused { .. } => {
            "each side needs a current certificate and the other's CA".to_owned()
        }
        _ => "start the hub, or correct `hub.address`; meanwhile the agent serves only if it has heard from it before"
            .to_owned(),
    }
}
