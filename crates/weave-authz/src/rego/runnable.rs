//! One rewriting of a policy, with the rules that answer each question.

use std::{num::NonZeroU32, time::Duration};

use regorus::{Engine, Value, utils::limits::ExecutionTimerConfig};

use super::compile::{Compiled, Compiler};
use crate::{
    PolicyError,
    package::{Package, Question},
};

const STEPS_BETWEEN_CLOCK_READS: NonZeroU32 = NonZeroU32::new(64).unwrap();

pub(super) struct Runnable {
    pub(super) compiled: Compiled,
    /// For each question, the rule that answers it, unless the package has no answer.
    pub(super) entries: Vec<Option<String>>,
    /// Whether the policy or its data has a spelled number.
    pub(super) has_spellings: bool,
    pub(super) asks_by_keys: bool,
}

impl Runnable {
    pub(super) fn new(mut compiler: Compiler<'_>, package: &Package) -> Result<Self, PolicyError> {
        let entry = |question: &Question| compiler.entry(&package.path_of(question.rule()));
        let entries = Question::ALL.iter().map(entry).collect::<Result<_, _>>()?;
        Ok(Self {
            has_spellings: compiler.has_spellings(),
            asks_by_keys: compiler.asks_by_keys(),
            compiled: compiler.finish()?,
            entries,
        })
    }

    pub(super) fn start(&self, input: Value) -> Engine {
        let mut engine = self.compiled.engine.clone();
        engine.set_input(input);
        engine
    }
}

pub(super) fn limit(engine: &mut Engine, limit: Duration) {
    engine.set_execution_timer_config(ExecutionTimerConfig {
        limit,
        check_interval: STEPS_BETWEEN_CLOCK_READS,
    });
}
