//! A task's journal, as an operator reads it.

use std::collections::HashMap;

use serde_json::value::RawValue;
use weave_a2a::{Error, Timestamp};

use super::Engine;
use crate::{
    Executor,
    log::{Head, entry::Record},
};

/// The steps of a task.
#[derive(Default)]
#[non_exhaustive]
pub struct StepLog {
    /// In the order of their latest entries.
    pub steps: Vec<StepRecord>,
    /// The key of the step whose error has ended the task, if its executor [named](crate::Outcome::caused_by) one.
    pub failed_step: Option<String>,
    /// The patches whose new side it takes.
    pub patches: Vec<String>,
    /// How often it was [run again](Engine::rerun).
    pub reruns: u32,
}

/// What is recorded of one step.
#[derive(Default)]
#[non_exhaustive]
pub struct StepRecord {
    /// Its [key](crate::Step::key).
    pub key: String,
    /// What it gave. Without one it has started, and may have had its effect.
    pub result: Option<Box<RawValue>>,
    /// How many of its attempts have failed and were followed by a pause.
    pub failed_attempts: u32,
    /// The error of the latest of those.
    pub last_error: Option<String>,
    /// When the next attempt is due.
    pub next_attempt: Option<Timestamp>,
}

impl<E: Executor> Engine<E> {
    /// Reads the journal as of `head`.
    pub async fn steps(&self, head: &Head) -> Result<StepLog, Error> {
        let (mut log, mut steps) = (StepLog::default(), HashMap::<String, (u64, StepRecord)>::new());
        let mut cursor = self.0.tasks.cursor(head.clone(), 1);
        while cursor.position < head.length {
            let entry = cursor.next().await?;
            log.reruns += u32::from(matches!(entry.record, Record::Rerun { .. }));
            match (entry.step, entry.record) {
                (step, Record::Status(status)) => {
                    log.failed_step = step.filter(|_| status.state.is_terminal())
                }
                (Some(patch), Record::Patched) if !log.patches.contains(&patch) => log.patches.push(patch),
                (
                    Some(key),
                    record @ (Record::Started
                    | Record::Result(_)
                    | Record::Retry { .. }
                    | Record::Rerun { .. }),
                ) => {
                    let (place, step) = steps.entry(key).or_default();
                    *place = cursor.position;
                    step.take_in(record);
                }
                _ => {}
            }
        }
        let mut steps = Vec::from_iter(steps);
        steps.sort_unstable_by_key(|(_, (place, _))| *place);
        log.steps = steps.into_iter().map(|(key, (_, step))| StepRecord { key, ..step }).collect();
        Ok(log)
    }
}

impl StepRecord {
    fn take_in(&mut self, record: Record) {
        (self.result, self.next_attempt) = (None, None);
        match record {
            Record::Result(result) => self.result = Some(result),
            Record::Retry { at, error } => {
                self.failed_attempts += 1;
                (self.last_error, self.next_attempt) = (Some(error), Some(at));
            }
            _ => {}
        }
    }
}

/// Results and errors are payloads, so they are left out.
impl std::fmt::Debug for StepLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StepLog").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
