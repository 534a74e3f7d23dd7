//! Puts an agent together from what its builder was given.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http::Uri;
use serde_json::json;
use weave_a2a::Binding;
use weave_identity::{Identity, VerifiedPeer};
use weave_tasks::Engine;

use crate::{
    AgentBuilder, ApprovalWebhook, OWN_METHODS, Outbound, StartError,
    audit::Chronicle,
    capability::Registry,
    card,
    checkpoint::Checkpoint,
    context::Services,
    egress::{Egress, Tokens},
    executor::Capable,
    extensions::{Extensions, Offer},
    handoff::{self, Handoffs},
    inbound::Guard,
    memory::Storage,
    message_signing,
    operation::Added,
    push::HttpWebhooks,
    sidecar::{Sidecar, UpstreamError},
    signing::OwnCard,
    throttle::Throttle,
};

/// An agent that works, and that nothing can reach yet.
pub(crate) struct Parts {
    pub(crate) identity: Identity,
    pub(crate) guard: Arc<Guard>,
    pub(crate) outbound: Outbound,
    pub(crate) bindings: Arc<weave_a2a::Server<VerifiedPeer>>,
    pub(crate) drain_timeout: Duration,
    pub(crate) companions: crate::Companions,
    pub(crate) chronicle: Chronicle,
}

impl AgentBuilder {
    /// `address` is where callers will find it, unless it has a public URL.
    pub(crate) fn assemble(mut self, address: Option<SocketAddr>) -> Result<Parts, StartError> {
        let id = self.identity.id();
        if self.roster.own_id() != id {
            return Err(StartError::ForeignRoster(self.roster.own_id().clone()));
        }
        self.check_upstream()?;
        let takes_handoffs = handoff::declaration(&self.capabilities, self.authority.is_some())?;
        if let Some(authority) = &self.authority {
            self.outbound_settings = self.outbound_settings.authority(authority.clone());
        }
        let signatures = self.message_signing.map(|signing| {
            self.extensions.push(Offer::new(message_signing::Declaration));
            self.outbound_settings.message_signing.get_or_insert_with(|| signing.clone());
            message_signing::SignatureCheck { signing, nonces: self.records.clone() }
        });
        let registry = Registry::new(self.capabilities)?;
        let extensions = Extensions::new(self.extensions)?;
        let operations = Added::new(self.operations)?;
        let public_url = self.public_url.map(origin).transpose()?;
        self.approval_webhook.iter().try_for_each(ApprovalWebhook::check)?;
        self.identity.svid()?;
        let url = public_url.or(address.map(url_of)).unwrap_or_else(|| "https://localhost".into());

        self.outbound_settings.observers.extend(self.observers);
        let outbound =
            Outbound::new(self.enforcer.clone(), self.transport, self.roster, self.outbound_settings);
        let skills = self
            .upstream
            .iter()
            .flat_map(|upstream| &upstream.skills)
            .map(|skill| skill.info.clone())
            .collect();
        let mut card = card::build(&self.profile, id, &url, &registry, &extensions, self.push.is_some());
        card.capabilities.extensions.extend(takes_handoffs);
        match self.card_bindings {
            Some(bindings) if !bindings.contains(&Binding::JsonRpc) => return Err(StartError::CardBindings),
            Some(bindings) => card.keep_bindings(&bindings),
            None => {}
        }
        let sidecar = self.upstream.map(|upstream| {
            let egress = self.egress_listener.map(|listener| {
                let egress = Egress {
                    outbound: outbound.clone(),
                    tokens: Tokens::new(self.records.clone(), self.task_log.clone(), id),
                    records: self.records.clone(),
                    require_token: upstream.require_token,
                    v0_3_card: self.v0_3_card,
                };
                (egress, listener)
            });
            Sidecar::start(
                upstream,
                OwnCard::new(card.clone(), self.identity.clone()),
                self.records.clone(),
                egress,
            )
        });
        let sidecar = sidecar.transpose()?;
        let checkpoint = Arc::new(Checkpoint {
            enforcer: self.enforcer,
            roster: outbound.roster().clone(),
            observers: outbound.observers().cloned(),
            registry,
            skills,
            upstream_skills: sidecar.as_ref().map(|sidecar| sidecar.card_skills()),
        });
        // Before the engine takes up any stored task.
        let about = json!({"name": self.profile.name, "version": self.profile.version, "address": address});
        let chronicle = Chronicle::begin(&outbound, about);
        let memory = Storage::new(id, self.records.clone(), self.task_log.clone(), &self.task_limits);
        let executor = Capable {
            sidecar: sidecar.clone(),
            services: Arc::new(Services {
                outbound: outbound.clone(),
                approval_webhook: self.approval_webhook,
                checkpoint: checkpoint.clone(),
                ledger: crate::Ledger::new(self.records.clone()),
                records: self.records,
                memory: memory.clone(),
                provided: self.provided,
            }),
            webhooks: self.push.map(|push| HttpWebhooks::new(push, checkpoint.clone())),
        };
        let Services { records, ledger, .. } = &*executor.services;
        let guard = Arc::new(Guard {
            handoffs: (self.authority).map(|authority| Handoffs {
                authority,
                records: records.clone(),
                ledger: ledger.clone(),
            }),
            card: OwnCard::new(card, self.identity.clone()),
            bookmarks: crate::bookmarks::Bookmarks(records.clone()),
            extensions,
            operations,
            throttle: Throttle::new(self.caller_limits),
            signatures,
            sidecar,
            engine: Engine::new(executor, self.task_log, self.task_limits),
            checkpoint,
        });
        let mut bindings = weave_a2a::Server::<VerifiedPeer>::new(guard.clone())
            .caller_names(|peer| peer.id().as_str())
            .custom_methods(OWN_METHODS)
            .custom_methods(&guard.operations.methods())
            .v0_3_card(self.v0_3_card)
            .agentvault(self.agentvault);
        if let Some(limit) = self.max_body_bytes {
            bindings = bindings.max_body_bytes(limit);
        }
        if let Some(limit) = self.body_timeout {
            bindings = bindings.body_timeout(limit);
        }
        Ok(Parts {
            identity: self.identity,
            guard,
            outbound,
            bindings: Arc::new(bindings),
            drain_timeout: self.drain_timeout,
            companions: self.companions.with(memory),
            chronicle,
        })
    }

    fn check_upstream(&self) -> Result<(), StartError> {
        let Some(upstream) = &self.upstream else { return Ok(()) };
        if !self.capabilities.is_empty() || !self.extensions.is_empty() {
            return Err(UpstreamError::OwnCode.into());
        }
        if upstream.egress.is_some() && self.egress_listener.is_none() {
            return Err(UpstreamError::EgressInMesh.into());
        }
        upstream.check()
    }
}

fn origin(url: String) -> Result<String, StartError> {
    let is_origin = url.parse::<Uri>().is_ok_and(|uri| {
        uri.scheme_str() == Some("https") && uri.path() == "/" && !url.contains(['?', '#', '@'])
    });
    if is_origin { Ok(url.trim_end_matches('/').to_owned()) } else { Err(StartError::PublicUrl(url)) }
}

fn url_of(address: SocketAddr) -> String {
    if !address.ip().is_unspecified() {
        return format!("https://{address}");
    }
    tracing::warn!(
        "no public URL is set, so the card says localhost; clients that follow it need server.public_url"
    );
    format!("https://localhost:{}", address.port())
}
