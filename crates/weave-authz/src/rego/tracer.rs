//! Notices when an evaluation reaches something whose value is not known.
//!
//! A copy of the policy has each read wrapped in a call, as in `weave_read(3, input).arguments`. An
//! evaluation that reaches no unknown read goes the same way whatever those values were.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use parking_lot::Mutex;
use regorus::{Engine, Value, unstable::Source};

use super::survey::{FLEETING, Read, Survey};

const FUNCTION: &str = "weave_read";

/// The reads of one policy that concern something unknown.
pub(super) struct Tracer<'a> {
    reads: &'a [Read],
    /// For each read, what it would need to know.
    needs: Arc<Vec<Vec<String>>>,
}

/// The unknown things that an engine has reached.
#[derive(Clone, Default)]
pub(super) struct Reached(Arc<Mutex<BTreeSet<String>>>);

impl<'a> Tracer<'a> {
    /// For a call of the past, in which the paths `unknown` are not known.
    pub(super) fn of_past(survey: &'a Survey, unknown: &[&str]) -> Self {
        let needs = |read: &Read| {
            let overlaps = |path: &&&str| path.split('.').zip(&read.path).all(|(a, b)| a == b);
            unknown.iter().chain(&FLEETING).filter(overlaps).map(|&path| path.to_owned()).collect()
        };
        Self { reads: survey.reads(), needs: Arc::new(survey.reads().iter().map(needs).collect()) }
    }

    /// Everything unknown that the policy names, reached or not.
    pub(super) fn named(&self) -> BTreeSet<String> {
        self.needs.iter().flatten().cloned().collect()
    }

    /// Whether every read of something unknown is one that can be wrapped.
    pub(super) fn is_complete(&self) -> bool {
        self.reads.iter().zip(&*self.needs).all(|(read, needs)| needs.is_empty() || is_expression(read))
    }

    pub(super) fn is_known(&self, index: usize) -> bool {
        self.needs[index].is_empty()
    }

    /// Makes `engine`, whose policy is [`wrapped`], note the unknown reads that it reaches.
    pub(super) fn attach(&self, engine: &mut Engine) -> Option<Reached> {
        let (needs, reached) = (Arc::clone(&self.needs), Reached::default());
        let noted = reached.clone();
        let note = move |arguments: Vec<Value>| {
            let index = usize::try_from(arguments[0].as_u64()?)?;
            noted.0.lock().extend(needs.get(index).into_iter().flatten().cloned());
            Ok(arguments[1].clone())
        };
        engine.add_extension(FUNCTION.to_owned(), 2, Box::new(note)).ok().map(|()| reached)
    }
}

impl Reached {
    pub(super) fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}

/// A stretch of a policy file, with its reads wrapped. Lines keep their numbers.
pub(super) fn wrapped(survey: &Survey, source: &Source, range: Range<usize>) -> String {
    let mut insertions: Vec<_> = (survey.reads_in(source, range.clone()))
        .filter(|(_, read)| is_expression(read))
        .flat_map(|(index, read)| {
            [
                (read.span.start as usize, format!("{FUNCTION}({index}, ")),
                (read.span.end as usize, ")".into()),
            ]
        })
        .collect();
    insertions.sort_by_key(|(offset, _)| *offset);
    let (mut text, mut done) = (String::new(), range.start);
    for (offset, insertion) in insertions {
        text.extend([&source.contents()[done..offset], &insertion]);
        done = offset;
    }
    text + &source.contents()[done..range.end]
}

/// What follows `import` or `with` is a name, and cannot be a call.
fn is_expression(read: &Read) -> bool {
    let before = &read.span.source.contents()[..read.span.start as usize];
    !matches!(before.split_whitespace().next_back(), Some("import" | "with"))
}
