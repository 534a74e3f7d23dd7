//! Keeps the newest version of a signed bundle in the agent's store, which outlasts a replica's data folder.

use std::{any::Any, sync::Arc, time::Duration};

use weave_agent::{AgentHandle, BackgroundService};
use weave_authz::{Authorizer, BundleVersion, Rego, async_trait};
use weave_id::SpiffeId;
use weave_tasks::{
    Records, fingerprint,
    records::{Change, Record},
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Fails the start if a replica has had a newer bundle, and stores each version that follows.
pub(super) struct BundleVersions {
    policy: Arc<Rego>,
    records: Arc<dyn Records>,
    agent: SpiffeId,
}

impl BundleVersions {
    /// `None` unless the policy comes from a signed bundle.
    pub(super) fn of(
        policy: Arc<dyn Authorizer>,
        records: Arc<dyn Records>,
        agent: SpiffeId,
    ) -> Option<Self> {
        let policy = (policy as Arc<dyn Any + Send + Sync>).downcast::<Rego>().ok()?;
        policy.bundle_version().map(|_| Self { policy, records, agent })
    }

    /// Stores `ours`, or says why it does not follow the stored one.
    async fn raise_to(&self, ours: &BundleVersion) -> Result<Result<(), String>, Error> {
        let key = format!("policy-bundle/v1/{}", fingerprint(&serde_json::json!([self.agent, ours.scope()])));
        let raising = self.records.update(&key, |stored| {
            let stored: Option<BundleVersion> =
                stored.map(|json| serde_json::from_slice(json)).transpose()?;
            Ok(match stored.map(|stored| (ours.check_follows(&stored), stored == *ours)) {
                Some((verdict @ Err(_), _) | (verdict, true)) => (Change::Keep, verdict),
                _ => (Change::Put(Record::new(serde_json::to_vec(ours)?, None)), Ok(())),
            })
        });
        raising.await
    }
}

#[async_trait]
impl BackgroundService for BundleVersions {
    fn name(&self) -> &'static str {
        "the policy bundle"
    }

    async fn prepare(&mut self) -> Result<(), Error> {
        let Some(ours) = self.policy.bundle_version() else { return Ok(()) };
        let Err(problem) = self.raise_to(&ours).await? else { return Ok(()) };
        // As the last good one, it would keep out another bundle of the same revision.
        if let Some(path) = self.policy.kept_bundle() {
            std::fs::remove_file(path).ok();
        }
        Err(format!("{problem}. The store remembers that revision; publish that bundle or a newer one")
            .into())
    }

    async fn run(self: Box<Self>, agent: AgentHandle) {
        let (mut changes, mut stored) = (self.policy.changes(), None);
        let following = async {
            loop {
                let newest = self.policy.bundle_version();
                if let Some(version) = newest.as_ref().filter(|_| newest != stored)
                    // Another replica may be ahead, which is no error.
                    && let Err(error) = self.raise_to(version).await
                {
                    tracing::warn!(%error, "the version of the policy bundle cannot be stored");
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
                stored = newest;
                changes.changed().await;
            }
        };
        tokio::select! { () = agent.stopped() => {}, () = following => {} }
    }
}
