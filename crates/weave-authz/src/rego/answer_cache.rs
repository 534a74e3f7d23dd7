//! Remembers the answers of rules that read only what recurs from call to call, such as who asks for which action.
//!
//! Each rule that a decision asks for is judged by itself, so `allow` is remembered even if `deny` reads the message.

use std::sync::{Arc, OnceLock};

use moka::{policy::EvictionPolicy, sync::Cache};
use serde_json::Value;

use super::{compile::Compiler, policy::Policy, subsets::Kept, survey::InputKeys};
use crate::{
    PolicyError, PolicyInput,
    document::Document,
    package::{Package, Question},
};

const MAX_ENTRIES: u64 = 4096;
const MAX_KEY_BYTES: usize = 2048;
const QUESTIONS: usize = Question::OF_A_DECISION.len();

/// It belongs to one revision of a policy, and goes with it.
pub(super) struct AnswerCache {
    /// What each question reads.
    keys: [InputKeys; QUESTIONS],
    /// All that the stable ones read. An entry is found by this part of the input.
    stable_keys: InputKeys,
    entries: Cache<Vec<u8>, Arc<Answers>>,
}

/// What is known so far for one input.
#[derive(Default)]
pub(super) struct Answers {
    /// `None` is a rule with no value.
    values: [OnceLock<Option<Value>>; QUESTIONS],
    /// Which definitions the other rules need; `None` for all.
    pub(super) subset: OnceLock<Option<Kept>>,
}

impl AnswerCache {
    /// `of_subsets` is what the choice of a subset reads.
    pub(super) fn new(
        policy: &Policy,
        package: &Package,
        of_subsets: Option<InputKeys>,
    ) -> Result<Self, PolicyError> {
        let mut keys: [InputKeys; QUESTIONS] = Default::default();
        for (keys, question) in keys.iter_mut().zip(Question::OF_A_DECISION) {
            let mut compiler = Compiler::new(policy, true);
            compiler.entry(&package.path_of(question.rule()))?;
            *keys = policy.survey.keys_of(compiler.reads());
        }
        let stable_keys = keys.iter().filter(|keys| keys.is_stable()).copied().chain(of_subsets).collect();
        let entries =
            Cache::builder().max_capacity(MAX_ENTRIES).eviction_policy(EvictionPolicy::lru()).build();
        Ok(Self { keys, stable_keys, entries })
    }

    pub(super) fn answers_for(&self, input: &PolicyInput) -> Arc<Answers> {
        let mut key = Vec::with_capacity(256);
        match serde_json::to_writer(
            &mut key,
            &Document { input, wanted: |index| self.stable_keys.has(index) },
        ) {
            Ok(()) if key.len() <= MAX_KEY_BYTES => {
                self.entries.get(&key).unwrap_or_else(|| self.entries.get_with(key, Arc::default))
            }
            // A subset that is not remembered is not worth choosing.
            _ => Arc::new(Answers { subset: None.into(), ..Answers::default() }),
        }
    }

    /// What the questions that have no answer yet may read.
    pub(super) fn keys_beyond(&self, known: &Answers) -> InputKeys {
        self.keys
            .iter()
            .zip(&known.values)
            .filter(|(_, answer)| answer.get().is_none())
            .map(|(keys, _)| *keys)
            .collect()
    }

    /// Whether the answer to `question` reads nothing that differs from message to message.
    pub(super) fn is_stable(&self, question: Question) -> bool {
        self.keys[question as usize].is_stable()
    }

    pub(super) fn keep(&self, answers: &Answers, question: Question, answer: &Option<Value>) {
        if self.is_stable(question) {
            answers.values[question as usize].get_or_init(|| answer.clone());
        }
    }
}

impl Answers {
    pub(super) fn get(&self, question: Question) -> Option<Option<Value>> {
        self.values.get(question as usize)?.get().cloned()
    }
}
