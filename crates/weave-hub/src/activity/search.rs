//! Whether a run fits a query: first by the agents' lists, which only rule runs out, and then by its tree.

use weave_a2a::{Error, Timestamp};

use super::{
    RunQuery, RunTree,
    stub::RunStub,
    terms::{self, TermIndex, Terms},
};

const MAX_WORDS: usize = 8;

pub(super) struct Search<'a> {
    query: &'a RunQuery,
    words: Vec<String>,
    /// What some agent's list must say of a run.
    clues: Vec<Clue>,
}

enum Clue {
    Term(TermIndex),
    Open,
}

/// The clues that a run has met so far, a bit for each.
#[derive(Clone, Copy, Default)]
pub(super) struct Met(u32);

impl<'a> Search<'a> {
    pub(super) fn new(query: &'a RunQuery) -> Result<Self, Error> {
        let words: Vec<_> = terms::words(&query.search).take(MAX_WORDS + 1).collect();
        if words.len() > MAX_WORDS {
            return Err(Error::invalid_field("search", format!("may have {MAX_WORDS} words at most")));
        }
        let ends = query.caller.iter().chain(&query.callee).flat_map(|id| terms::words(id.as_str()));
        let wanted = words.iter().cloned().chain(ends).chain(query.state.map(terms::of_state));
        let mut clues: Vec<_> = wanted.map(|term| Clue::Term(TermIndex::of(&term))).collect();
        clues.extend(query.state.filter(|state| !state.has_ended()).map(|_| Clue::Open));
        Ok(Self { query, words, clues })
    }

    pub(super) fn note(&self, stub: &RunStub, met: &mut Met) {
        for (bit, clue) in self.clues.iter().enumerate() {
            // A line without an index rules nothing out.
            let fits = stub.terms.as_ref().is_none_or(|index| match clue {
                Clue::Term(term) => index.may_hold(term),
                Clue::Open => stub.wait().is_some(),
            });
            met.0 |= u32::from(fits) << bit;
        }
    }

    /// Whether a run that began between `first` and `last` is worth reading.
    pub(super) fn may_fit(&self, met: Met, first: Timestamp, last: Timestamp) -> bool {
        met.0.count_ones() as usize == self.clues.len() && self.overlaps(first, last)
    }

    pub(super) fn fits(&self, run: &RunTree, began: Timestamp) -> bool {
        let RunQuery { caller, callee, state, .. } = self.query;
        self.overlaps(began, began)
            && state.is_none_or(|state| state == run.summary.state)
            && run.nodes.iter().any(|node| {
                caller.as_ref().is_none_or(|id| *id == node.call.caller)
                    && callee.as_ref().is_none_or(|id| *id == node.call.callee)
            })
            && (self.words.is_empty() || self.has_words(run))
    }

    fn overlaps(&self, first: Timestamp, last: Timestamp) -> bool {
        self.query.since.is_none_or(|since| since <= last)
            && self.query.until.is_none_or(|until| first < until)
    }

    fn has_words(&self, run: &RunTree) -> bool {
        let mut terms = Terms::default();
        run.nodes.iter().for_each(|node| terms.add_call(&node.call));
        let decisions = run.nodes.iter().flat_map(|node| &node.decisions).chain(&run.decisions);
        decisions.for_each(|decision| terms.add_decision(decision));
        self.words.iter().all(|word| terms.has(word))
    }
}
