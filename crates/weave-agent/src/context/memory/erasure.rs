//! Deleting what is remembered for tasks that are erased.
//!
//! Memory may outlive its tasks, and its keys are digests. So each value carries labels that say whose it is. One that
//! was stored without them is found by the prefixes of the tasks that are still there, and by its reminder.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::json;
use weave_a2a::{ContextId, TaskId};
use weave_client::operator::Erasure;
use weave_id::SpiffeId;
use weave_tasks::{StoreError, fingerprint, records::Change};

use super::{
    Scope,
    expiry::Reminder,
    scope::Whose,
    state::STATE,
    storage::{Holder, Storage},
};

const PAGE_SIZE: usize = 64;

/// What an erasure needs to know of a task.
pub(crate) struct ErasedTask {
    pub(crate) id: TaskId,
    pub(crate) context: ContextId,
    pub(crate) owner: String,
    pub(crate) caller: String,
    /// Its person, or the first of its chain.
    pub(crate) origin: Option<SpiffeId>,
}

#[derive(Deserialize)]
struct Labelled {
    erased_with: Vec<String>,
}

impl Storage {
    /// What stands for an erasure in the values that it removes.
    pub(super) fn label(&self, erasure: &Erasure) -> String {
        fingerprint(&json!([self.agent, erasure]))
    }

    /// Gives how many values there were.
    pub(crate) async fn erase(&self, erasure: &Erasure, tasks: Vec<ErasedTask>) -> Result<usize, StoreError> {
        let mut prefixes = self.prefixes(erasure, &tasks);
        self.delete_each(&self.reminders(), |_, value| {
            let Ok(Reminder { prefix, holder }) = serde_json::from_slice(value) else { return false };
            let is_named = match (erasure, &holder) {
                (Erasure::Task(erased), Holder::Task { task, .. }) => task == erased,
                (Erasure::Context(erased), Holder::Context { context, .. }) => context == erased,
                _ => false,
            };
            prefixes.extend(is_named.then(|| prefix.clone()));
            false
        })
        .await?;
        let (label, mut values) = (self.label(erasure), 0);
        self.delete_each("memory/", |key, value| {
            let prefix = String::from_iter(key.split_inclusive('/').take(3));
            let is_labelled =
                || serde_json::from_slice(value).is_ok_and(|it: Labelled| it.erased_with.contains(&label));
            let goes = prefixes.contains(&prefix) || is_labelled();
            values += usize::from(goes && !prefix.starts_with("memory/receipt/"));
            prefixes.extend(goes.then_some(prefix));
            goes
        })
        .await?;
        // A reminder holds its context's ID.
        let is_spent = |_: &str, value: &[u8]| {
            serde_json::from_slice(value).is_ok_and(|it: Reminder| prefixes.contains(&it.prefix))
        };
        self.delete_each(&self.reminders(), is_spent).await.map(|()| values)
    }

    fn prefixes(&self, erasure: &Erasure, tasks: &[ErasedTask]) -> HashSet<String> {
        let mut prefixes = HashSet::new();
        for ErasedTask { id, context, owner, caller, origin } in tasks {
            let whose = Whose { agent: &self.id, caller, origin: origin.as_ref(), context, task: id };
            prefixes.extend(Scope::erased_by(erasure).iter().map(|scope| scope.prefix(scope.name(), &whose)));
            prefixes.insert(Scope::Task.prefix(STATE, &whose));
            prefixes.insert(self.receipts_of(&Holder::Task { owner: owner.clone(), task: id.clone() }));
        }
        if let Erasure::Origin(origin) = erasure {
            let (context, task) = &Default::default();
            let whose = Whose { agent: &self.id, caller: origin.as_str(), origin: None, context, task };
            prefixes.insert(Scope::Caller.prefix(Scope::Caller.name(), &whose));
        }
        prefixes
    }

    async fn delete_each(
        &self,
        prefix: &str,
        mut goes: impl FnMut(&str, &[u8]) -> bool,
    ) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let mut page = self.records.scan(prefix, &after, PAGE_SIZE).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            page.retain(|(key, value)| goes(key, value));
            let delete = |key| self.records.update(key, |_| Ok::<_, StoreError>((Change::Delete, ())));
            futures::future::try_join_all(page.iter().map(|(key, _)| delete(key))).await?;
        }
    }
}
