//! The words by which a run is found, all in lower case.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use weave_id::SpiffeId;

use super::{CallRecord, CallState, DecisionRecord, Person};

/// With four bits to a term, about one in 3,000 runs of twenty terms is read in vain.
const INDEX_WORDS: usize = 8;

/// The terms of some records.
#[derive(Default)]
pub(super) struct Terms(HashSet<String>);

/// A Bloom filter of terms, which takes the same room however many there are.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct TermIndex([u64; INDEX_WORDS]);

impl Terms {
    pub(super) fn add_call(&mut self, call: &CallRecord) {
        self.add_parties(&call.caller, &call.callee, call.user.as_ref());
        self.add_name(&call.capability);
        call.task_id.iter().chain([&call.trace_id]).for_each(|id| self.0.extend(words(id)));
        self.0.insert(of_state(call.state));
    }

    pub(super) fn add_decision(&mut self, decision: &DecisionRecord) {
        self.add_parties(&decision.caller, &decision.callee, decision.user.as_ref());
        self.add_name(&decision.action);
        decision.task_id.iter().chain([&decision.decision_id]).for_each(|id| self.0.extend(words(id)));
    }

    pub(super) fn has(&self, term: &str) -> bool {
        self.0.contains(term)
    }

    fn add_parties(&mut self, caller: &SpiffeId, callee: &SpiffeId, person: Option<&Person>) {
        for id in [caller, callee] {
            let path = id.path().trim_start_matches('/');
            self.0.extend(words(id.as_str()).chain(words(path)));
            self.add_name(path.rsplit('/').next().unwrap_or(path));
        }
        if let Some(Person { issuer, subject, name, email }) = person {
            self.0.extend(words(&format!("user:{issuer}/{subject} {subject}")));
            name.iter().for_each(|name| self.add_name(name));
            if let Some(email) = email {
                self.0.extend(words(email));
                self.add_name(email.split('@').next().unwrap_or(email));
            }
        }
    }

    /// Whole and in pieces, so that `refund` finds `issue_refund`.
    fn add_name(&mut self, name: &str) {
        self.0.extend(words(name).chain(name.split(|c: char| !c.is_alphanumeric()).flat_map(words)));
    }
}

impl TermIndex {
    pub(super) fn of(term: &str) -> Self {
        // Not the standard hasher, which may differ between the replicas that share an index.
        let digest = u128::from_str_radix(&weave_tasks::fingerprint(&term.into()), 16).unwrap_or_default();
        let mut index = Self::default();
        for shift in [0, 16, 32, 48] {
            let bit = usize::from((digest >> shift) as u16) % (INDEX_WORDS * 64);
            index.0[bit / 64] |= 1 << (bit % 64);
        }
        index
    }

    pub(super) fn add(&mut self, terms: &Terms) {
        for more in terms.0.iter().map(|term| Self::of(term)) {
            self.0.iter_mut().zip(more.0).for_each(|(word, more)| *word |= more);
        }
    }

    /// False is certain, and true is likely.
    pub(super) fn may_hold(&self, term: &Self) -> bool {
        self.0.iter().zip(term.0).all(|(word, wanted)| word & wanted == wanted)
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().map(str::to_lowercase)
}

/// Says that a call has been in this state. It holds a space, so no word of a search is taken for it.
pub(super) fn of_state(state: CallState) -> String {
    format!("state {}", serde_json::json!(state))
}
