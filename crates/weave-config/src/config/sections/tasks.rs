//! `tasks`: the store, and the bounds on the work that is taken on.

use std::{borrow::Cow, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use weave_agent::AgentBuilder;
use weave_id::Principal;
use weave_tasks::{Limits, TaskLog};

use super::store::{Store, Stores};
use crate::{
    Config, SetupError,
    config::{
        problem::{Checked, Problem, refuse_unused},
        value::{Count, Lifetime, Parsed, Seconds, Word},
    },
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tasks {
    /// `sqlite` (the default; a file in the data directory), `memory` or a `postgres://` URL.
    store: Option<Parsed<Store>>,
    /// How long an ended task is kept, or `forever`. Default: 604800.
    retention_seconds: Option<Lifetime>,
    /// With PostgreSQL: how long a replica may be silent before another takes its tasks. Default: 10.
    lease_seconds: Option<Seconds<100>>,
    /// With `memory`: how many ended tasks it keeps. Default: 10000.
    max_finished: Option<Count>,
    /// With `memory`: its size. Default: 268435456.
    max_store_bytes: Option<Count>,
    /// Tasks that run at once; more are refused. Default: 50000.
    max_running: Option<Count>,
    /// Tasks of one caller that run at once. Default: 12500.
    max_running_per_caller: Option<Count>,
    /// The size of one task's events. Default: 33554432.
    max_task_bytes: Option<Count>,
    /// The size of one caller's stored tasks, or `unlimited`. Its memory may take a quarter as much. Default: 4294967296.
    max_bytes_per_caller: Option<Quota>,
    /// How long a task waits for its caller's next message. Default: 86400.
    input_timeout_seconds: Option<Seconds>,
    /// How long policy may refuse a waiting task before that task fails. Default: 600.
    refusal_grace_seconds: Option<Seconds>,
    /// Peer patterns. Only an ID that fits one can list, inspect, cancel, rerun and erase every caller's tasks, and policy must agree.
    operators: Vec<Parsed<Principal>>,
    /// Peer patterns for the operators who may also see the tasks' payloads.
    payload_readers: Vec<Parsed<Principal>>,
}

/// A number of bytes; `None` for `unlimited`.
#[derive(Clone, Copy)]
struct Quota(Option<u64>);

impl Tasks {
    pub(crate) async fn open(&self, config: &Config) -> Result<Stores, SetupError> {
        let max_bytes = self.max_store_bytes.map(|bytes| bytes.0.into());
        self.store().open(config, self.max_finished.map(Count::size), max_bytes).await
    }

    pub(crate) fn warnings(&self) -> Option<Problem> {
        self.store().missing_feature()
    }

    pub(crate) async fn open_read_only(&self, config: &Config) -> Result<Arc<dyn TaskLog>, SetupError> {
        self.store().open_read_only(config).await
    }

    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        let [operators, payload_readers] = self.operators();
        builder.task_limits(self.limits()).operators(operators).payload_readers(payload_readers)
    }

    pub(crate) fn operators(&self) -> [Vec<Principal>; 2] {
        [&self.operators, &self.payload_readers].map(|listed| listed.iter().map(|it| it.0.clone()).collect())
    }

    fn limits(&self) -> Limits {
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
        if let Some(quota) = self.max_bytes_per_caller {
            limits = limits.max_bytes_per_owner(quota.0);
        }
        if let Some(timeout) = self.input_timeout_seconds {
            limits = limits.input_timeout(timeout.0);
        }
        if let Some(grace) = self.refusal_grace_seconds {
            limits = limits.refusal_grace(grace.0);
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
        if self.operators.is_empty() {
            let keys = [("payload_readers", !self.payload_readers.is_empty())];
            refuse_unused(
                "tasks",
                &keys,
                "without `operators`, since a reader of payloads must be one of those",
            )?;
        }
        match (self.max_running_per_caller, self.max_running) {
            (Some(each), Some(all)) if each.0 > all.0 => {
                Err(Problem::new("tasks.max_running_per_caller", "has no effect above `tasks.max_running`"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn store(&self) -> &Store {
        self.store.as_ref().map_or(&Store::Sqlite, |store| &store.0)
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Word::deserialize(deserializer)?.0.as_str() {
            "unlimited" => Ok(Self(None)),
            word => (word.parse().ok().filter(|bytes| *bytes > 0).map(Some).map(Self)).ok_or_else(|| {
                de::Error::custom("must be a whole number of bytes from 1 up, or `unlimited`")
            }),
        }
    }
}

impl JsonSchema for Quota {
    fn schema_name() -> Cow<'static, str> {
        "Quota".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "unlimited"}]})
    }
}
