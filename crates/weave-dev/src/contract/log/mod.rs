//! The rules of [`TaskLog`], and the bench that they are tried on.

mod draft;
mod listing;
mod operating;
mod upkeep;
mod writing;

use std::sync::Arc;

use anyhow::Result;
use weave_tasks::{
    TaskLog,
    log::{Head, Written},
};

use self::draft::Draft;
use super::{Rule, same};

const ALICE: &str = "spiffe://example.org/agent/alice";
const BOB: &str = "spiffe://example.org/agent/bob";

pub(super) fn rules() -> Vec<Rule<Bench>> {
    [writing::RULES, listing::RULES, upkeep::RULES, operating::RULES].concat()
}

/// Rules write through `store` and read through `other`, so that nothing passes by way of a handle's cache.
pub(super) struct Bench {
    store: Arc<dyn TaskLog>,
    other: Arc<dyn TaskLog>,
    blank: Draft,
}

impl Bench {
    pub(super) async fn new(store: Arc<dyn TaskLog>, other: Arc<dyn TaskLog>) -> Result<Self> {
        Ok(Self { store, other, blank: Draft::blank().await? })
    }

    /// The first write of a working task of Alice's.
    fn task(&self, id: &str) -> Draft {
        self.blank.clone().set("id", id)
    }

    async fn save(&self, draft: Draft) -> Result<Draft> {
        let write = draft.write()?;
        same(&format!("{write:?}"), self.store.write(write).await?, Written::Saved)?;
        Ok(draft)
    }

    async fn refuse(&self, what: &str, draft: Draft) -> Result<()> {
        same(what, self.store.write(draft.write()?).await?, Written::Conflict)
    }

    async fn head(&self, task: &str) -> Result<Option<Head>> {
        Ok(self.other.head(ALICE, &task.into()).await?)
    }

    async fn entries(&self, task: &str) -> Result<Vec<bytes::Bytes>> {
        Ok(self.other.read(ALICE, &task.into(), 0, 1000).await?.unwrap_or_default())
    }
}

fn ids(heads: &[Head]) -> Vec<&str> {
    heads.iter().map(|head| head.id().as_str()).collect()
}
