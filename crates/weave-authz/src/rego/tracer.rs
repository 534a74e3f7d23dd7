//! Notices when an evaluation reaches something whose value is not known.
//!
//! A copy of the policy has each read wrapped in a call, as in `x_read(3, input).arguments`. An
//! evaluation that reaches no unknown read goes the same way whatever those values were.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use regorus::{Engine, Value};

use super::{
    compile::TRACE,
    survey::{FLEETING, Read, Survey},
};

/// The reads of one policy that concern something unknown.
pub(super) struct Tracer {
    /// For each read, what it would need to know.
    needs: Arc<Vec<Vec<String>>>,
}

/// The unknown things that an engine has reached.
#[derive(Clone, Default)]
pub(super) struct Reached(Arc<Mutex<BTreeSet<String>>>);

impl Tracer {
    /// For a call of the past, in which the paths `unknown` are not known.
    pub(super) fn of_past(survey: &Survey, unknown: &[&str]) -> Self {
        let needs = |read: &Read| {
            let overlaps = |path: &&&str| path.split('.').zip(&read.path).all(|(a, b)| a == b);
            unknown.iter().chain(&FLEETING).filter(overlaps).map(|&path| path.to_owned()).collect()
        };
        Self { needs: Arc::new(survey.reads().iter().map(needs).collect()) }
    }

    /// Everything unknown that the policy names, reached or not.
    pub(super) fn named(&self) -> BTreeSet<String> {
        self.needs.iter().flatten().cloned().collect()
    }

    pub(super) fn is_known(&self, index: usize) -> bool {
        self.needs[index].is_empty()
    }

    /// Makes `engine`, whose policy is traced, note the unknown reads that it reaches.
    pub(super) fn attach(&self, engine: &mut Engine) -> Option<Reached> {
        let (needs, reached) = (Arc::clone(&self.needs), Reached::default());
        let noted = reached.clone();
        let note = move |arguments: Vec<Value>| {
            let index = usize::try_from(arguments[0].as_u64()?)?;
            noted.0.lock().extend(needs.get(index).into_iter().flatten().cloned());
            Ok(arguments[1].clone())
        };
        engine.add_extension(TRACE.to_owned(), 2, Box::new(note)).ok().map(|()| reached)
    }
}

impl Reached {
    pub(super) fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}
