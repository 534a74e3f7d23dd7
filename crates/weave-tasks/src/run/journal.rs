//! What earlier runs of a task recorded. Steps are matched by name and occurrence, never by position, so
//! parallel ones may be asked for in any order. They are answered in the order in which they were recorded,
//! so a race has the same winner.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::value::RawValue;
use weave_a2a::Message;

use crate::{RunError, hold::Hold, log::Head, record::Record};

#[derive(Default)]
pub(crate) struct Journal {
    /// Results that this run has yet to be given.
    results: HashMap<String, Box<RawValue>>,
    order: VecDeque<String>,
    /// Output that was sent. Code may change what it reports without breaking the journal.
    outputs: HashSet<String>,
    occurrences: HashMap<String, u64>,
    pub(super) open_artifacts: HashSet<String>,
    /// The caller's messages after the first.
    pub(super) messages: VecDeque<Message>,
}

impl Journal {
    pub(crate) async fn load(hold: &Hold, head: &Head) -> Result<Self, RunError> {
        let mut journal = Self::default();
        let mut cursor = hold.tasks.cursor(head.clone(), 1);
        while cursor.position < head.length {
            match cursor.next().await {
                Ok(entry) => journal.take_in(entry.step, entry.record),
                Err(error) => hold.pause(error).await?,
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

    /// The step whose result is to be given next.
    pub(super) fn unreplayed(&self) -> Option<&str> {
        self.order.front().map(String::as_str)
    }

    pub(super) fn take_result(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.results.remove(&self.order.pop_front_if(|next| next == key)?)
    }

    pub(super) fn has_output(&self, key: &str) -> bool {
        self.outputs.contains(key)
    }

    fn take_in(&mut self, step: Option<String>, record: Record) {
        if let Record::Artifact { artifact, last_chunk, .. } = &record {
            match last_chunk {
                true => self.open_artifacts.remove(&artifact.artifact_id),
                false => self.open_artifacts.insert(artifact.artifact_id.clone()),
            };
        }
        match (step, record) {
            (Some(step), Record::Result(value)) => {
                self.order.push_back(step.clone());
                self.results.insert(step, value);
            }
            (_, Record::Message(message)) => self.messages.push_back(message),
            (step, _) => self.outputs.extend(step),
        }
    }
}
