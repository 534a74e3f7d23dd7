//! The peers. A handshake or a public card is all that they are asked for, so nobody's policy is.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::timeout;
use weave_a2a::{AgentCard, Timestamp};
use weave_agent::{CallError, Outbound, OutboundSettings};
use weave_authz::{AuditLog, Enforcer, Mode, Rules};
use weave_id::SpiffeId;
use weave_identity::{Identity, VerifyError};
use weave_transport::{Transport, TransportError};

use super::Diagnosis;
use crate::Config;

const AT_ONCE: usize = 16;

impl Config {
    pub(super) async fn diagnose_peers(
        &self,
        identity: Option<&Identity>,
        patience: Duration,
    ) -> Vec<Diagnosis> {
        let transport = identity.map(|identity| self.transport(identity.clone(), None));
        let diagnose = async |name: &str, id: SpiffeId| {
            let check = format!("peer {name}");
            let Some(transport) = &transport else { return Diagnosis::skipped(&check, "needs an identity") };
            timeout(patience, self.try_peer(&check, name, &id, transport)).await.unwrap_or_else(|_| {
                Diagnosis::failed(&check, format!("no answer within {patience:?}"))
                    .hint(format!("check the address under `peers.{name}`, and any firewall on the way"))
            })
        };
        let peers = self.sections.peers.ids(&self.naming);
        let checks: Vec<_> = peers.map(|(name, id)| diagnose(name, id)).collect();
        stream::iter(checks).buffered(AT_ONCE).collect().await
    }

    async fn try_peer(&self, check: &str, name: &str, id: &SpiffeId, transport: &Transport) -> Diagnosis {
        if id.trust_domain().as_str() == weave_agent::ExternalPeer::TRUST_DOMAIN {
            return match self.external_card(name, transport).await {
                Ok(_) => Diagnosis::ok(check, "serves its card over HTTPS"),
                Err(error) => Diagnosis::failed(check, format!("{:#}", weave_agent::Error::from(error)))
                    .hint(format!(
                        "check the url, ca_cert_path and credential under `peers.{name}.external`"
                    )),
            };
        }
        match transport.connect(id).await {
            Ok(peer) => Diagnosis::ok(check, format!("{id}, until {}", Timestamp::from(peer.expires_at()))),
            Err(TransportError::Unresolved { .. }) if self.hub_id().is_some() => {
                Diagnosis::skipped(check, "its address comes from the hub")
            }
            // A peer may be listed only to name it in policy.
            Err(TransportError::Unresolved { .. }) => {
                Diagnosis::warning(check, format!("{id} has no address, so it cannot be called"))
                    .hint(format!("to call it, set `peers.{name}.address` or `transport.dns_template`"))
            }
            Err(error) => Diagnosis::failed(check, &error).hint(mend(name, &error)),
        }
    }

    async fn external_card(&self, name: &str, transport: &Transport) -> Result<AgentCard, CallError> {
        let no_calls = Enforcer::new(Arc::new(Rules::new(Vec::new())), Mode::Strict, AuditLog::off());
        let outbound = Outbound::new(no_calls, transport.clone(), self.roster(), OutboundSettings::default());
        Ok(AgentCard::read(&outbound.card_bytes(name).await?)?)
    }
}

fn mend(name: &str, error: &TransportError) -> String {
    match error {
        TransportError::WrongIdentity { found, .. } => {
            format!("correct `peers.{name}.address` or, if {found} is meant, `peers.{name}.spiffe_id`")
        }
        TransportError::UntrustedPeer { reason: VerifyError::DomainNotAllowed(domain), .. } => format!(
            "if {domain} is meant, put it in `peers.{name}.spiffe_id` and `identity.allowed_trust_domains`, \
             and get its bundle; else correct `peers.{name}.address`"
        ),
        TransportError::UntrustedPeer { reason: VerifyError::Expired | VerifyError::NotYetValid, .. } => {
            "have its operator renew its certificate, and check both clocks".to_owned()
        }
        TransportError::PeerWithoutIdentity { .. } => "`weave doctor` with its config says why".to_owned(),
        TransportError::UntrustedPeer { .. } => {
            "our bundle for its trust domain must have the CA that issued its certificate".to_owned()
        }
        TransportError::Refused { .. } => {
            "its log says why: it must have a current certificate, trust our CA \
            and, if our trust domain is not its own, have ours in `identity.allowed_trust_domains`"
                .to_owned()
        }
        _ => format!("start it, or correct `peers.{name}.address`"),
    }
}
