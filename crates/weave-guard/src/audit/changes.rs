//! `IDENTITY_ROTATION`, `POLICY_UPDATE` and `CONFIG_CHANGE`.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use weave_a2a::Timestamp;
use weave_authz::AuditLevel;
use weave_identity::{Bundles, Identity};

use super::EventWriter;
use crate::{
    Policy, Roster,
    audit_signing::fingerprint,
    peers::{StandingChanges, StandingTable},
};

/// More changes of standing than this take several records.
const CHANGES_PER_RECORD: usize = 20;

/// Compares what is in force with what was last recorded.
pub(super) struct ChangeAudit {
    events: EventWriter,
    identity: Identity,
    roster: Arc<Roster>,
    of_identity: weave_identity::Changes,
    of_policy: weave_authz::Changes,
    of_standing: StandingChanges,
    svid: Value,
    bundles: Bundles,
    revision: Option<String>,
    standing: Arc<StandingTable>,
}

impl ChangeAudit {
    pub(super) fn new(events: EventWriter, policy: &Policy) -> Self {
        let (identity, roster) = (policy.identity().clone(), policy.roster().clone());
        Self {
            of_identity: identity.changes(),
            of_policy: events.0.changes(),
            of_standing: roster.standing_changes(),
            svid: svid_of(&identity),
            bundles: identity.bundles(),
            revision: events.0.policy_revision(),
            // Empty, so that the standing in force at the start is recorded too.
            standing: Arc::default(),
            events,
            identity,
            roster,
        }
    }

    /// Adds the state from which later records tell the changes.
    pub(super) fn describe(&self, details: &mut Value) {
        details["svid"] = self.svid.clone();
        details["trust_bundles"] = roots_of(&self.bundles);
    }

    pub(super) async fn run(mut self) {
        loop {
            tokio::select! {
                () = self.of_identity.changed() => self.compare_identity(),
                () = self.of_policy.changed() => self.compare_policy(),
                () = self.of_standing.changed() => self.compare_standing(),
            }
        }
    }

    fn compare_identity(&mut self) {
        let (svid, bundles) = (svid_of(&self.identity), self.identity.bundles());
        if svid != self.svid {
            let level = if svid["problem"].is_null() { AuditLevel::Info } else { AuditLevel::Error };
            self.events.note("IDENTITY_ROTATION", level, &json!({"before": self.svid, "after": svid}));
        }
        if bundles != self.bundles {
            let (before, after) = (roots_of(&self.bundles), roots_of(&bundles));
            let details = json!({"setting": "trust_bundles", "before": before, "after": after});
            self.events.note("CONFIG_CHANGE", AuditLevel::Warning, &details);
        }
        (self.svid, self.bundles) = (svid, bundles);
    }

    fn compare_policy(&mut self) {
        let revision = self.events.0.policy_revision();
        if revision != self.revision {
            let details = json!({"before": self.revision, "after": revision});
            self.events.note("POLICY_UPDATE", AuditLevel::Warning, &details);
            self.revision = revision;
        }
    }

    fn compare_standing(&mut self) {
        let (before, after) = (&self.standing, self.roster.live_standing());
        let ids = before.keys().chain(after.keys().filter(|id| !before.contains_key(*id)));
        let changes: Vec<_> = (ids.filter(|id| before.get(*id) != after.get(*id)))
            .map(|id| json!({"id": id, "before": before.get(id), "after": after.get(id)}))
            .collect();
        for changes in changes.chunks(CHANGES_PER_RECORD) {
            let details = json!({"setting": "standing", "changes": changes});
            self.events.note("CONFIG_CHANGE", AuditLevel::Warning, &details);
        }
        self.standing = after;
    }
}

fn svid_of(identity: &Identity) -> Value {
    match identity.svid() {
        Ok(svid) => json!({
            "certificate": svid.chain().first().map(|leaf| fingerprint(leaf)),
            "expires_at": Timestamp::from(svid.expires_at()),
        }),
        Err(error) => json!({"problem": error.to_string()}),
    }
}

fn roots_of(bundles: &Bundles) -> Value {
    let roots = |domain| bundles.roots(domain).iter().map(|root| fingerprint(root)).collect::<Vec<_>>();
    json!(bundles.domains().map(|domain| (domain.to_string(), roots(domain))).collect::<BTreeMap<_, _>>())
}
