//! Verdicts of a policy that reads only what recurs from call to call, such as who asks for which action.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{Outcome, Verdict};

const MAX_ENTRIES: usize = 4096;
const MAX_KEY_BYTES: usize = 2048;

/// Keyed by all of the input that the policy can read. It belongs to one revision, and goes with it.
#[derive(Default)]
pub(super) struct Memo(Mutex<HashMap<Vec<u8>, Verdict>>);

impl Memo {
    pub(super) fn get(&self, input: &[u8]) -> Option<Verdict> {
        self.0.lock().get(input).cloned()
    }

    /// A failure may be the time limit's, so it is not kept.
    pub(super) fn keep(&self, input: Vec<u8>, verdict: &Verdict) {
        if input.len() > MAX_KEY_BYTES || verdict.outcome() == Outcome::Failed {
            return;
        }
        let mut verdicts = self.0.lock();
        if verdicts.len() >= MAX_ENTRIES {
            verdicts.clear();
        }
        verdicts.insert(input, verdict.clone());
    }
}
