//! Follows the clauses of a rule with one value as they are tried, and says which of them OPA would reach.

use std::collections::HashMap;

use regorus::Value;

use super::{
    Answer, Fault,
    index::{Fit, Fits, Index},
    number, require,
    value::{array, same, text},
};

/// No rule needs itself, so each index has one trial at a time.
#[derive(Clone, Default)]
pub(super) struct Trials(HashMap<usize, Trial>);

#[derive(Clone)]
struct Trial {
    courses: Vec<Course>,
    /// The clauses that have held.
    held: Vec<usize>,
    /// The clauses that have had their turn, and those that wait for the second pass.
    passed: Vec<usize>,
    postponed: Vec<usize>,
    value: Option<Value>,
}

/// What OPA does under one order of the places.
#[derive(Clone)]
struct Course {
    /// The clauses that it does not skip, in the order in which it tries them.
    clauses: Vec<usize>,
    /// They all have the same constant for a value, so the first solution ends the search.
    exits_early: bool,
}

impl Trials {
    /// The operands are an action, an index, a clause and a value. Only `close` ends the rule's `else` chain.
    pub(super) fn step(&mut self, indexes: &[Index], operands: &[Value]) -> Answer {
        let (action, id) = (text(&operands[0])?, number::index(&operands[1])?);
        let (index, clause) = (indexes.get(id).ok_or(Fault)?, number::index(&operands[2])?);
        match &*action {
            "admits" => Ok(index.admits(clause, array(&operands[3])?).into()),
            "open" => {
                self.0.insert(id, Trial::new(index, array(&operands[3])?));
                Ok(false.into())
            }
            "is_due" => Ok(self.0.get(&id).ok_or(Fault)?.is_due(index, clause).into()),
            "first_pass" => Ok(self.0.get_mut(&id).ok_or(Fault)?.begins_now(index, clause).into()),
            "second_pass" => {
                let trial = self.0.get(&id).ok_or(Fault)?;
                Ok((trial.postponed.contains(&clause) && trial.is_due(index, clause)).into())
            }
            "holds" => self.0.get_mut(&id).ok_or(Fault)?.note(clause, &operands[3]).map(|()| false.into()),
            _ => Ok(self.0.remove(&id).ok_or(Fault)?.value.unwrap_or(Value::Undefined)),
        }
    }
}

impl Trial {
    fn new(index: &Index, roots: &[Value]) -> Self {
        let clauses = 0..index.entries.len();
        let fitting = Vec::from_iter(clauses.filter_map(|clause| Some((index.fits(clause, roots)?, clause))));
        let courses = index.orders.iter().map(|order| Course::new(index, order, &fitting)).collect();
        Self { courses, held: Vec::new(), passed: Vec::new(), postponed: Vec::new(), value: None }
    }

    /// A clause that OPA reaches under any order is due, so an error that OPA may meet is always met.
    fn is_due(&self, index: &Index, clause: usize) -> bool {
        let definition = |clause: usize| index.entries[clause].definition;
        let is_needless =
            self.held.iter().any(|&held| held != clause && definition(held) == definition(clause));
        let reaches = |course: &Course| {
            let is_open = |tried: &&usize| !(course.exits_early && self.held.contains(tried));
            course.clauses.iter().take_while(is_open).any(|&tried| tried == clause)
        };
        !is_needless && self.courses.iter().any(reaches)
    }

    /// A clause is postponed if OPA would first try one that comes later in the chain, and might stop there.
    fn begins_now(&mut self, index: &Index, clause: usize) -> bool {
        let definition = |clause: usize| index.entries[clause].definition;
        let is_next = |course: &Course| {
            let mut ahead = course.clauses.iter().filter(|tried| !self.passed.contains(tried));
            course.clauses.contains(&clause) && (!course.exits_early || ahead.next() == Some(&clause))
        };
        let is_due = self.is_due(index, clause);
        let waits = self.postponed.iter().any(|&before| definition(before) == definition(clause))
            || is_due && !self.courses.iter().any(is_next);
        if waits { &mut self.postponed } else { &mut self.passed }.push(clause);
        is_due && !waits
    }

    /// Two values conflict.
    fn note(&mut self, clause: usize, value: &Value) -> Answer<()> {
        if self.held.last() != Some(&clause) {
            self.held.push(clause);
        }
        require(same(self.value.get_or_insert_with(|| value.clone()), value))
    }
}

impl Course {
    fn new(index: &Index, order: &[usize], fitting: &[(Fits, usize)]) -> Self {
        let mut turns: Vec<(Vec<Fit>, usize)> =
            fitting.iter().filter_map(|(fits, clause)| Some((fits.turn(order)?, *clause))).collect();
        turns.sort_unstable();
        // A definition is tried whole at the turn of its earliest clause.
        let definition = |clause: usize| index.entries[clause].definition;
        let mut clauses = Vec::from_iter(turns.iter().map(|turn| turn.1));
        clauses.sort_by_cached_key(|&clause| {
            (turns.iter().position(|turn| definition(turn.1) == definition(clause)), clause)
        });
        let constant = |clause: usize| index.entries[clause].constant.as_ref();
        let exits_early = clauses
            .iter()
            .all(|&clause| constant(clause).zip(constant(clauses[0])).is_some_and(|(a, b)| same(a, b)));
        Self { clauses, exits_early }
    }
}
