//! Builds OPA's index of a rule. It decides which clauses are reached, and so which errors are.

use std::cmp::Reverse;

use super::{
    Compiler, STORED,
    clause::{Draft, parameters},
    demands::Mentions,
};
use crate::rego::{
    builtins::index::{Entry, Fit, Index, Pattern, Root},
    syntax::Term,
};

/// Go goes through a map of up to this many entries in the order of their insertion, from a random start.
const SMALL_MAP: usize = 8;

impl Compiler<'_> {
    pub(super) fn index(&self, drafts: &[Draft<'_>]) -> Index {
        let of_all =
            self.subset.as_ref().zip(drafts.first()).and_then(|(it, first)| it.places_of(first.rule));
        let mut places = of_all.cloned().unwrap_or_default();
        let entries = Vec::from_iter(drafts.iter().map(|draft| Entry {
            definition: draft.definition,
            demands: self.demands(draft.body.steps(), &draft.rule.parameters, &mut places),
            constant: if let Term::Value(value) = &draft.clause.value { Some(value.clone()) } else { None },
        }));
        Index { orders: orders(&of_all.unwrap_or(&places).mentions), places: places.all, entries }
    }

    /// Makes each clause that can fail start with the question whether OPA would try it.
    pub(super) fn guard(&mut self, drafts: &mut [Draft<'_>]) {
        if !self.needs_index(drafts) {
            return;
        }
        let index = self.index(drafts);
        let (id, roots) = (self.indexes.len(), roots(&index, drafts[0].rule.parameters.len()));
        for (clause, (draft, entry)) in drafts.iter_mut().zip(&index.entries).enumerate() {
            if draft.may_fail && !entry.demands.is_empty() {
                draft.body.start_with(self.trial("admits", id, clause, &roots, "0"));
            }
        }
        self.indexes.push(index);
    }

    /// Without errors the index changes nothing. And a trace must reach each read that decides.
    pub(super) fn needs_index(&self, drafts: &[Draft<'_>]) -> bool {
        !self.is_traced && drafts.iter().any(|draft| draft.may_fail)
    }

    /// A step of a trial, which regorus takes only once the variable `after` has a value.
    pub(super) fn trial(
        &mut self,
        action: &str,
        id: usize,
        clause: usize,
        value: &str,
        after: &str,
    ) -> String {
        self.helper("trial", &[&format!("{action:?}"), &id.to_string(), &clause.to_string(), value, after])
    }
}

/// The code for what the places of `index` are looked up in.
pub(super) fn roots(index: &Index, arity: usize) -> String {
    let is_stored = index.places.iter().any(|place| place.root == Root::Stored);
    let documents = ["input", if is_stored { STORED } else { "0" }].map(str::to_owned);
    format!("[{}]", [&documents[..], &parameters(arity)].concat().join(", "))
}

/// For each clause, a key that sorts it as OPA most often tries it: the least demanding definition first.
pub(super) fn usual_turns(index: &Index) -> Vec<impl Ord + use<>> {
    let best = |place: usize, patterns: &[Pattern]| {
        let fits = patterns.iter().map(|pattern| match pattern {
            Pattern::Defined => Fit::Defined,
            Pattern::Scalar(_) => Fit::Value(0, true, 0),
            Pattern::Array(_) => Fit::Value(index.places[place].dividers.len(), false, 0),
        });
        fits.min()
    };
    let definitions = index.entries.chunk_by(|a, b| a.definition == b.definition);
    let turns = definitions.flat_map(|clauses| {
        let earliest = clauses.iter().map(|entry| entry.fits(best).turn(&index.orders[0])).min();
        std::iter::repeat_n(earliest, clauses.len())
    });
    turns.collect()
}

/// The orders in which OPA may look at the places, the likeliest first.
///
/// It means to take the most mentioned first. But it takes them from a map, and as it sorts them it leaves
/// their counts where they were, so the result depends on where Go started.
fn orders(mentions: &[Mentions]) -> Vec<Vec<usize>> {
    let all = Vec::from_iter(0..mentions.len());
    let key = |counted: usize, place: usize| {
        (Reverse(mentions[counted].count), mentions[place].first.is_none(), &mentions[place].first)
    };
    let mut meant = all.clone();
    meant.sort_by_key(|&place| key(place, place));
    let order_from = |start: usize| {
        if all.len() > SMALL_MAP {
            // Any place may come first, unless the counts are all the same.
            let mut order = meant.clone();
            if mentions.iter().any(|it| it.count != mentions[0].count) {
                order[..=start].rotate_right(1);
            }
            return order;
        }
        let counted = [&all[start..], &all[..start]].concat();
        let mut order = counted.clone();
        for next in 1..order.len() {
            for slot in (1..=next).rev() {
                if key(counted[slot], order[slot]) >= key(counted[slot - 1], order[slot - 1]) {
                    break;
                }
                order.swap(slot, slot - 1);
            }
        }
        order
    };
    let mut orders = Vec::new();
    for order in (0..all.len().max(1)).map(order_from) {
        orders.extend((!orders.contains(&order)).then_some(order));
    }
    orders
}
