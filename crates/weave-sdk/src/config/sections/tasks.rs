//! `tasks`: the store, and the bounds on the work that is taken on.

use std::sync::Arc;

use serde::Deserialize;
use weave_tasks::{Limits, TaskLog};

use super::store::Store;
use crate::config::{
    problem::{Checked, Problem},
    value::{Count, Parsed, Seconds},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tasks {
    store: Option<Parsed<Store>>,
    max_finished: Option<Count>,
    max_store_bytes: Option<Count>,
    max_running: Option<Count>,
    max_running_per_caller: Option<Count>,
    max_task_bytes: Option<Count>,
    input_timeout_seconds: Option<Seconds>,
}

impl Tasks {
    pub(crate) fn log(&self) -> Arc<dyn TaskLog> {
        let store = self.store.clone().map(|store| store.0).unwrap_or_default();
        store.open(self.max_finished.map(Count::size), self.max_store_bytes.map(|bytes| bytes.0.into()))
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
        limits
    }

    pub(super) fn validate(&self) -> Checked {
        match (self.max_running_per_caller, self.max_running) {
            (Some(each), Some(all)) if each.0 > all.0 => {
                Err(Problem::new("tasks.max_running_per_caller", "has no effect above `tasks.max_running`"))
            }
            _ => Ok(()),
        }
    }
}
