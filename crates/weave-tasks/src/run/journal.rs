//! What earlier runs of a task recorded. Steps are matched by name and occurrence, never by position,
//! so parallel ones may come in any order.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use crate::{RunError, hold::Hold, log::Head, record::Record};

#[derive(Default)]
pub(crate) struct Journal {
    /// Results that this run has yet to ask for, each with its place in the log.
    results: HashMap<String, (u64, Box<RawValue>)>,
    /// Output that was sent. Code may change what it reports without breaking the journal.
    outputs: HashSet<String>,
    occurrences: HashMap<String, u64>,
    pub(super) open_artifacts: HashSet<String>,
}

impl Journal {
    pub(crate) async fn load(hold: &Hold, head: &Head) -> Result<Self, RunError> {
        let mut journal = Self::default();
        let mut cursor = hold.tasks.cursor(head.clone(), 0);
        while cursor.position < head.length {
            let entry = match cursor.next().await {
                Ok(entry) => entry,
                Err(error) => {
                    hold.pause(error).await?;
                    continue;
                }
            };
            if let Record::Artifact { artifact, last_chunk, .. } = &entry.record {
                match last_chunk {
                    true => journal.open_artifacts.remove(&artifact.artifact_id),
                    false => journal.open_artifacts.insert(artifact.artifact_id.clone()),
                };
            }
            match (entry.step, entry.record) {
                (Some(step), Record::Result(value)) => {
                    drop(journal.results.insert(step, (cursor.position, value)))
                }
                (step, _) => journal.outputs.extend(step),
            }
        }
        Ok(journal)
    }

    /// The key of the next step of that name.
    pub(super) fn next_key(&mut self, name: &str) -> String {
        let occurrence = self.occurrences.entry(name.to_owned()).or_default();
        *occurrence += 1;
        format!("{name} #{occurrence}")
    }

    pub(super) fn take_result(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.results.remove(key).map(|(_, value)| value)
    }

    pub(super) fn has_output(&self, key: &str) -> bool {
        self.outputs.contains(key)
    }

    /// Any step that this run has yet to reach.
    pub(super) fn unreplayed(&self) -> Option<&str> {
        self.results.keys().next().map(String::as_str)
    }

    pub(super) fn earliest_unreplayed(&self) -> Option<&str> {
        self.results.iter().min_by_key(|(_, (position, _))| position).map(|(key, _)| key.as_str())
    }
}
