//! What earlier runs of a task recorded. Steps are matched by name and occurrence, never by position, so
//! parallel ones may be asked for in any order. They are answered in the order in which they were recorded,
//! so a race has the same winner.
//!
//! A step that started and has no result may have had its effect. It keeps its place in that order until the code
//! asks for it again.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::value::RawValue;
use weave_a2a::{Message, Timestamp};

use crate::{
    RunError,
    leased::LeasedTask,
    log::Head,
    log::entry::{Entry, Record},
};

#[derive(Default)]
pub(crate) struct Journal {
    /// Results that this run has yet to be given.
    results: HashMap<String, Box<RawValue>>,
    /// Those, and the steps in `unasked`.
    order: VecDeque<String>,
    /// Steps that started and have no result.
    unfinished: HashSet<String>,
    /// Those of them that this run has yet to ask for.
    unasked: HashSet<String>,
    /// Output that was sent. Code may change what it reports without breaking the journal.
    outputs: HashSet<String>,
    /// How many of those this run has yet to come to.
    outputs_ahead: usize,
    /// Results that came after a failed step which is now run again. The code may take another way than to them.
    optional: HashMap<String, Box<RawValue>>,
    /// Later steps that do not count at all. Their numbers are passed over, so that what takes their place has new keys.
    discarded: HashSet<String>,
    /// The numbers of the caller's messages that answered such steps' questions.
    pub(super) discarded_answers: HashSet<u64>,
    /// While it loads: the step of each entry.
    entries: Vec<String>,
    pub(super) retries: HashMap<String, Retries>,
    /// Whether the task takes the new side of each patch.
    patches: HashMap<String, bool>,
    /// Patches whose new side it has taken since its last write.
    pub(super) unsaved_patches: Vec<String>,
    occurrences: Occurrences,
    pub(super) open_artifacts: HashSet<String>,
    /// The caller's messages after the first.
    pub(super) messages: VecDeque<Message>,
}

/// The failed attempts of a step that has no result yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Retries {
    pub(super) count: u32,
    /// When the next attempt is due, unless it has started.
    pub(super) next_at: Option<Timestamp>,
}

/// How many steps of each name have been asked for.
#[derive(Default)]
pub(super) struct Occurrences(HashMap<String, u64>);

impl Occurrences {
    pub(super) fn next_key(&mut self, name: &str) -> String {
        let occurrence = self.0.entry(name.to_owned()).or_default();
        *occurrence += 1;
        format!("{name} #{occurrence}")
    }
}

impl Journal {
    pub(crate) async fn load(leased: &LeasedTask, head: &Head) -> Result<Self, RunError> {
        let mut journal = Self::default();
        let mut cursor = leased.tasks.cursor(head.clone(), 1);
        while cursor.position < head.length {
            match cursor.next().await {
                Ok(Entry { step, record, .. }) => {
                    let is_of_step =
                        !matches!(&record, Record::Rerun { .. } | Record::Patched) && !is_end(&record);
                    journal.entries.extend(step.clone().filter(|_| is_of_step));
                    journal.take_in(step, record);
                }
                Err(error) => leased.pause(error).await?,
            }
        }
        journal.entries = Vec::new();
        (journal.unasked, journal.outputs_ahead) = (journal.unfinished.clone(), journal.outputs.len());
        // A finished step is there twice, and its place is that of its result.
        let mut later = HashSet::new();
        let places =
            journal.order.drain(..).rev().filter(|key| later.insert(key.clone())).collect::<Vec<_>>();
        journal.order.extend(places.into_iter().rev());
        Ok(journal)
    }

    /// The key of the next step of that name, which thereby counts as asked for.
    pub(super) fn next_key(&mut self, name: &str) -> String {
        let mut key = self.occurrences.next_key(name);
        while self.discarded.contains(&key) {
            key = self.occurrences.next_key(name);
        }
        self.unasked.remove(&key);
        self.outputs_ahead -= usize::from(self.outputs.contains(&key));
        self.pass_over_asked();
        key
    }

    /// False if an earlier run came past this point without the patch.
    pub(super) fn is_patched(&mut self, name: &str) -> bool {
        if let Some(known) = self.patches.get(name) {
            return *known;
        }
        let is_new_ground = self.order.is_empty() && self.outputs_ahead == 0;
        self.patches.insert(name.to_owned(), is_new_ground);
        self.unsaved_patches.extend(is_new_ground.then(|| name.to_owned()));
        is_new_ground
    }

    /// The step that the replay must come to next.
    pub(super) fn unreplayed(&self) -> Option<&str> {
        self.order.front().map(String::as_str)
    }

    /// The step that the replay must come to before `key` may go on.
    pub(super) fn ahead_of(&self, key: &str) -> Option<&str> {
        // To run a started step again is nothing new, so it need not wait for others that started with it.
        let runs_again = self.results.is_empty() && self.has_started(key);
        self.unreplayed().filter(|next| *next != key && !runs_again && !self.optional.contains_key(key))
    }

    pub(super) fn has_started(&self, key: &str) -> bool {
        self.unfinished.contains(key)
    }

    pub(super) fn take_result(&mut self, key: &str) -> Option<Box<RawValue>> {
        if let Some(result) = self.optional.remove(key) {
            return Some(result);
        }
        let result = self.results.remove(&self.order.pop_front_if(|next| next == key)?);
        self.pass_over_asked();
        result
    }

    fn pass_over_asked(&mut self) {
        let is_asked = |key: &mut String| self.unfinished.contains(key) && !self.unasked.contains(key);
        while self.order.pop_front_if(is_asked).is_some() {}
    }

    pub(super) fn has_output(&self, key: &str) -> bool {
        self.outputs.contains(key)
    }

    /// Makes a failed step one that has started and has no result.
    fn reopen(&mut self, failed: String, redone: &[String]) {
        let place =
            self.entries.iter().rposition(|key| *key == failed).map_or(self.entries.len(), |at| at + 1);
        let (earlier, later) = self.entries.split_at(place);
        // What had begun by then is a parallel branch's, and stands.
        let begun = HashSet::<&str>::from_iter(earlier.iter().map(|key| first_part(key)));
        let later = HashSet::<&String>::from_iter(later);
        self.order.retain(|key| !later.contains(key) && *key != failed);
        for key in later {
            let result = self.results.remove(key).or_else(|| self.optional.remove(key));
            if begun.contains(first_part(key)) || !redone.iter().any(|start| key.starts_with(start)) {
                self.optional.extend(result.map(|result| (key.clone(), result)));
                continue;
            }
            let answer = result.filter(|_| key.starts_with("question #"));
            self.discarded_answers.extend(answer.and_then(|number| number.get().parse::<u64>().ok()));
            self.discarded.insert(first_part(key).to_owned());
            self.outputs.remove(key);
        }
        self.results.remove(&failed);
        self.optional.remove(&failed);
        self.order.push_back(failed.clone());
        self.unfinished.insert(failed);
    }

    pub(super) fn take_in(&mut self, step: Option<String>, record: Record) {
        if let Record::Artifact { artifact, last_chunk, .. } = &record {
            match last_chunk {
                true => self.open_artifacts.remove(&artifact.artifact_id),
                false => self.open_artifacts.insert(artifact.artifact_id.clone()),
            };
        }
        match (step, record) {
            (Some(step), Record::Started) => {
                self.retries.entry(step.clone()).and_modify(|retries| retries.next_at = None);
                self.order.push_back(step.clone());
                self.unfinished.insert(step);
            }
            (Some(step), Record::Retry { at, .. }) => {
                let retries = self.retries.entry(step).or_default();
                *retries = Retries { count: retries.count + 1, next_at: Some(at) };
            }
            (Some(patch), Record::Patched) => _ = self.patches.insert(patch, true),
            (step, Record::Rerun { redone }) => {
                self.retries.clear();
                step.into_iter().for_each(|failed| self.reopen(failed, &redone));
            }
            (_, end) if is_end(&end) => {}
            (Some(step), Record::Result(value)) => {
                self.unfinished.remove(&step);
                self.order.push_back(step.clone());
                self.results.insert(step, value);
            }
            (_, Record::Message(message)) => self.messages.push_back(message),
            (step, _) => self.outputs.extend(step),
        }
    }
}

/// The key of the step that `key` is, or is a [later part](super::Step::then) of.
fn first_part(key: &str) -> &str {
    let number = key.rfind(" #").unwrap_or_default();
    key[number..].find('/').map_or(key, |part| &key[..number + part])
}

fn is_end(record: &Record) -> bool {
    matches!(record, Record::Status(status) if status.state.is_terminal())
}
