//! Tries what an agent needs, from beside it: nothing is written, locked for long or listened on.

mod files;
mod finding;
mod gateway;
mod hub;
mod metrics;
mod peers;
mod ports;
mod sidecar;

use std::time::Duration;

use tokio::time::timeout;
use weave_a2a::Timestamp;
use weave_authz::{AuditLevel, AuditLog, Direction, Enforcer, Mode, RefusalKind};
use weave_identity::Identity;

pub use self::finding::{Diagnosis, DiagnosisStatus};
use super::{
    Config,
    sections::{PolicyUse, Sections},
};
use crate::SetupError;

impl Config {
    /// Checks the identity, policy, audit log, store, ports, hub and peers, waiting up to `patience` for each.
    ///
    /// It is safe beside a running agent: it changes no stored data, and makes no A2A call.
    pub async fn diagnose(&self, patience: Duration) -> Vec<Diagnosis> {
        let identified = async {
            let (identity, findings) = self.diagnose_identity(patience).await;
            let identity = identity.as_ref();
            let (ports, upstream, issuers, hub, peers) = tokio::join!(
                self.diagnose_ports(identity, patience),
                self.diagnose_upstream(patience),
                self.diagnose_issuers(patience),
                self.diagnose_hub(identity, patience),
                self.diagnose_peers(identity, patience)
            );
            (findings, ports.into_iter().chain(upstream).chain(issuers).chain(hub).chain(peers))
        };
        let ((identity, network), policy, store) =
            tokio::join!(identified, self.diagnose_policy(patience), self.diagnose_store(patience));
        let local = [policy, self.diagnose_audit(), store];
        let tried: Vec<_> = identity.into_iter().chain(local).chain(network).collect();

        let mut findings = self.diagnose_settings();
        findings.retain(|finding| tried.iter().all(|other| other.detail != finding.detail));
        findings.extend(tried);
        findings
    }

    /// What `check` only warns of, a secret that is not there, stops the agent on this machine.
    fn diagnose_settings(&self) -> Vec<Diagnosis> {
        let Sections { approvals, handoff, message_signing, .. } = &*self.sections;
        let missing = [
            approvals.webhook(self.directory()).err(),
            handoff.check_key(self.directory()).err(),
            self.gateway_warning(),
            message_signing.as_ref().and_then(|signing| signing.open(self.directory()).err()),
        ];
        let missing: Vec<_> =
            missing.into_iter().flatten().map(|problem| self.source.blame(problem).to_string()).collect();
        let judge = |warning: String| match missing.contains(&warning) {
            true => Diagnosis::failed("config", warning).hint("provide the secret, or correct the key"),
            false => Diagnosis::warning("config", warning),
        };
        match self.check() {
            Ok(warnings) if warnings.is_empty() => vec![Diagnosis::ok("config", "the settings are valid")],
            Ok(warnings) => warnings.into_iter().map(judge).collect(),
            Err(error) => vec![Diagnosis::failed("config", error)],
        }
    }

    async fn diagnose_identity(&self, patience: Duration) -> (Option<Identity>, Vec<Diagnosis>) {
        const CHECK: &str = "identity";
        let (identity, of_endpoints) = match self.identity_within(patience).await {
            Ok(found) => found,
            Err(error) => {
                let finding = match &error {
                    SetupError::Identity(cause) => Diagnosis::failed(CHECK, cause),
                    other => Diagnosis::failed(CHECK, other),
                };
                return (None, vec![Diagnosis { hint: error.hint(), ..finding }]);
            }
        };
        let own = match identity.verify_own() {
            Ok(own) => {
                Diagnosis::ok(CHECK, format!("{}, until {}", self.id, Timestamp::from(own.expires_at())))
            }
            Err(error) => Diagnosis::failed(CHECK, error).hint(
                "check the clock, and that the bundle (`identity.ca_cert_path`) has a CA that may sign the SVID",
            ),
        };
        let bundles = identity.bundles();
        let unverifiable = (self.sections.identity.other_domains().iter())
            .filter(|domain| !bundles.has_usable_root(domain))
            .map(|domain| {
                Diagnosis::warning(
                    CHECK,
                    format!("there is no bundle for {domain} with a valid root, so its peers are refused"),
                )
                .hint("federate with it at the Workload API, or add it to `identity.federated_bundles` or `identity.bundle_endpoints`")
            });
        let of_endpoints = of_endpoints.into_iter().map(|problem| {
            Diagnosis::warning(CHECK, problem).hint("check its entry under `identity.bundle_endpoints`")
        });
        (Some(identity), [own].into_iter().chain(of_endpoints).chain(unverifiable).collect())
    }

    async fn diagnose_policy(&self, patience: Duration) -> Diagnosis {
        const CHECK: &str = "policy";
        let enforcer =
            match self.enforcer_from(self.policy_context(PolicyUse::Diagnose), None, Some(AuditLog::off())) {
                Ok(enforcer) if enforcer.mode() == Mode::Disabled => {
                    return Diagnosis::skipped(CHECK, "disabled");
                }
                Ok(enforcer) => enforcer,
                Err(error) if error.key() == Some("authorization.bundle") => {
                    return Diagnosis::failed(CHECK, error)
                        .hint("correct that; a running agent keeps its last good bundle");
                }
                Err(error) => {
                    return Diagnosis::failed(CHECK, error)
                        .hint("correct that; `weave validate` checks a config and its policy offline");
                }
            };
        timeout(patience, self.try_policy(CHECK, &enforcer)).await.unwrap_or_else(|_| {
            Diagnosis::failed(CHECK, format!("no decision within {patience:?}"))
                .hint("with OPA, check that it runs at `authorization.opa_endpoint`")
        })
    }

    /// Any decision will do, a denial too.
    async fn try_policy(&self, check: &str, enforcer: &Enforcer) -> Diagnosis {
        if let Err(why) = enforcer.health().await {
            return Diagnosis::failed(check, why);
        }
        let input = self.roster().input(Direction::Inbound, self.id.clone(), self.id.clone(), "GetHealth");
        let refusal = enforcer.check(&input, AuditLevel::Debug).await.err();
        match refusal.as_ref().and_then(|refusal| Some((refusal.kind(), refusal.detail()?))) {
            Some((RefusalKind::Undefined, detail)) => Diagnosis::failed(check, detail)
                .hint("load the policy into OPA, or name its package in `authorization.policy_path`"),
            Some((RefusalKind::Failed | RefusalKind::Unavailable, detail)) => {
                Diagnosis::failed(check, format!("a trial decision failed: {detail}"))
                    .hint("`weave authz check --json` shows the input that policy gets")
            }
            _ => Diagnosis::ok(check, format!("gives decisions, in {} mode", enforcer.mode())),
        }
    }
}
