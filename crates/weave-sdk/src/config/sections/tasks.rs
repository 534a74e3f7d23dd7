//! `tasks`: the store, and the bounds on the work that is taken on.

use serde::Deserialize;
use weave_tasks::Limits;

use super::store::{Store, Stores};
use crate::{
    Config, SetupError,
    config::{
        problem::{Checked, Problem, refuse_unused},
        value::{Count, Lifetime, Parsed, Seconds},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tasks {
    store: Option<Parsed<Store>>,
    retention_seconds: Option<Lifetime>,
    lease_seconds: Option<Seconds<100>>,
    max_finished: Option<Count>,
    max_store_bytes: Option<Count>,
    max_running: Option<Count>,
    max_running_per_caller: Option<Count>,
    max_task_bytes: Option<Count>,
    input_timeout_seconds: Option<Seconds>,
}

impl Tasks {
    pub(crate) async fn open(&self, config: &Config) -> Result<Stores, SetupError> {
        let max_bytes = self.max_store_bytes.map(|bytes| bytes.0.into());
        self.store().open(config, self.max_finished.map(Count::size), max_bytes).await
    }

    pub(crate) fn warnings(&self) -> Option<Problem> {
        self.store().missing_feature()
    }

    pub(crate) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(tasks) = self.max_running {
            limits = limits.max_running(tasks.size());
        }
        if let Some(tasks) = self.max_running_per_caller {
            limits = limits.max_running_per_owner(tasks.size());
        }
        if let Some(bytes) = self.max_task_bytes {
            limits = limits.max_task_bytes(bytes.0.into());
        }
        if let Some(timeout) = self.input_timeout_seconds {
            limits = limits.input_timeout(timeout.0);
        }
        if let Some(lease) = self.lease_seconds {
            limits = limits.lease(lease.0);
        }
        if let Some(retention) = self.retention_seconds {
            limits = limits.retention(retention.0);
        }
        limits
    }

    pub(super) fn validate(&self) -> Checked {
        if !matches!(self.store(), Store::Postgres(_)) {
            let keys = [("lease_seconds", self.lease_seconds.is_some())];
            refuse_unused("tasks", &keys, "without a PostgreSQL store, the only one that replicas share")?;
        }
        if !matches!(self.store(), Store::Memory) {
            let keys = [
                ("max_finished", self.max_finished.is_some()),
                ("max_store_bytes", self.max_store_bytes.is_some()),
            ];
            refuse_unused(
                "tasks",
                &keys,
                "without `store: memory`; `retention_seconds` bounds the other stores",
            )?;
        }
        match (self.max_running_per_caller, self.max_running) {
            (Some(each), Some(all)) if each.0 > all.0 => {
                Err(Problem::new("tasks.max_running_per_caller", "has no effect above `tasks.max_running`"))
            }
            _ => Ok(()),
        }
    }

    fn store(&self) -> &Store {
        self.store.as_ref().map_or(&Store::Sqlite, |store| &store.0)
    }
}
