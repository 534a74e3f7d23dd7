//! For each kind of call, a policy without the definitions that are about other calls.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use regorus::{Engine, Value};

use super::{
    builtins::number,
    compile::{Compiler, Optional},
    policy::Policy,
    runnable::{Runnable, limit},
    survey::InputKeys,
};
use crate::{
    PolicyError,
    package::{Package, Question},
};

/// A larger subset takes too long to compile, and the whole policy decides. So it does if over half are kept.
const MAX_KEPT: usize = 64;
/// The definitions of all subsets that are kept compiled. Each takes about 7 KB.
const MAX_CACHED: u64 = 8 << 10;
const MAX_IDLE: Duration = Duration::from_secs(300);
/// An engine takes about as much room as this many definitions.
const ENGINE_WEIGHT: u32 = 12;

/// The optional definitions that a subset keeps, in order.
pub(super) type Kept = Arc<[usize]>;

pub(super) struct Subsets {
    optional: Optional,
    has_spellings: bool,
    /// Tries the preconditions, in the rule `entry`.
    engine: Engine,
    entry: String,
    /// What the preconditions read.
    pub(super) keys: InputKeys,
    compiled: Cache<Kept, Option<Arc<Runnable>>>,
}

impl Subsets {
    /// `None` if the policy is too small for them, or otherwise unfit.
    pub(super) fn of(
        policy: &Policy,
        package: &Package,
        has_spellings: bool,
    ) -> Result<Option<Self>, PolicyError> {
        let mut whole = compiler(policy, has_spellings);
        for question in Question::OF_A_DECISION {
            whole.entry(&package.path_of(question.rule()))?;
        }
        let Some(optional) = whole.optional_definitions()? else { return Ok(None) };
        let mut preconditions = compiler(policy, has_spellings);
        let entry = preconditions.possible_definitions(&optional)?;
        let keys = policy.survey.keys_of(preconditions.reads());
        let compiled = Cache::builder()
            .time_to_idle(MAX_IDLE)
            .weigher(|kept: &Kept, _| ENGINE_WEIGHT + kept.len() as u32)
            .build();
        Ok(Some(Self {
            optional,
            has_spellings,
            engine: preconditions.finish()?.engine,
            entry,
            keys,
            compiled,
        }))
    }

    /// `None` if too many may hold, or trying their preconditions fails.
    pub(super) fn kept_for(&self, input: Value, time_limit: Duration) -> Option<Kept> {
        let mut engine = self.engine.clone();
        engine.set_input(input);
        limit(&mut engine, time_limit);
        let possible = engine.eval_rule(self.entry.clone()).ok()?;
        let possible = possible
            .as_set()
            .ok()
            .filter(|possible| possible.len() <= MAX_KEPT.min(self.optional.count() / 2))?;
        let mut kept = possible.iter().map(number::index).collect::<Result<Vec<_>, _>>().ok()?;
        kept.sort_unstable();
        Some(kept.into())
    }

    pub(super) fn get(&self, kept: &Kept, policy: &Policy, package: &Package) -> Option<Arc<Runnable>> {
        if let Some(compiled) = self.compiled.get(kept) {
            return compiled;
        }
        // None is dropped to make room: compiling for each call would cost more than the whole policy does.
        self.compiled.run_pending_tasks();
        if self.compiled.weighted_size() >= MAX_CACHED {
            return None;
        }
        self.compiled.get_with_by_ref(kept, || {
            let compiler = compiler(policy, self.has_spellings).with_only(&self.optional, kept.clone());
            Runnable::new(compiler, package).ok().map(Arc::new)
        })
    }
}

fn compiler(policy: &Policy, has_spellings: bool) -> Compiler<'_> {
    let compiler = Compiler::new(policy, false);
    if has_spellings { compiler } else { compiler.without_spellings() }
}
