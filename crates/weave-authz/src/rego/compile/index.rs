//! What OPA's rule index makes of a rule. It decides which conditions are reached, and so which errors are.

use std::cmp::Reverse;

use regorus::Value;

use super::Compiler;
use crate::rego::syntax::{Condition, Function, Rule, Shape, Statement, Term, fixed_start};

/// The builtins that cannot fail.
const COMPARISONS: [&str; 8] =
    ["equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2", "internal.member_3"];

/// How much a statement asks of a fixed place in the input or the data files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    Defined,
    Value,
}

impl Compiler<'_> {
    /// OPA skips a rule whose demands are not met, so they are checked before anything that can fail.
    pub(super) fn with_demands_first(&self, steps: Vec<Statement>) -> Vec<Statement> {
        // A trace must not reach what the conditions before it would have kept unread.
        let first_risk = steps.iter().position(|step| self.may_fail(step)).filter(|_| !self.is_traced);
        let Some(first_risk) = first_risk else { return steps };
        let checks = steps[first_risk + 1..].iter().flat_map(|step| {
            self.demands(step).into_iter().map(|(place, demand)| match demand {
                Demand::Value => step.clone(),
                Demand::Defined => {
                    let defined = Term::Collection(Shape::Array, vec![place.clone()]);
                    Statement::new(step.span.clone(), Condition::Test(defined))
                }
            })
        });
        let checks = Vec::from_iter(checks);
        [&steps[..first_risk], &checks, &steps[first_risk..]].concat()
    }

    /// OPA tries first the rules that demand least of the places that are named most often.
    pub(super) fn sort_as_indexed(&mut self, rules: &mut [&Rule]) {
        let mut places: Vec<((bool, Vec<String>), usize)> = Vec::new();
        let mut demands = Vec::new();
        for rule in &*rules {
            let mut own = Vec::new();
            for step in self.expand(&rule.clauses[0].body) {
                for (place, demand) in self.demands(&step) {
                    let Term::Ref(head, path) = place else { continue };
                    let key = (matches!(**head, Term::Data), fixed_start(path));
                    let index = places.iter().position(|(known, _)| *known == key).unwrap_or(places.len());
                    places.extend((index == places.len()).then_some((key, 0)));
                    places[index].1 += 1;
                    own.push((index, demand));
                }
            }
            demands.push((*rule, own));
        }
        let mut order = Vec::from_iter(0..places.len());
        order.sort_by_key(|&index| Reverse(places[index].1));
        demands.sort_by_cached_key(|(_, own)| {
            let of = |place: &usize| own.iter().filter(|own| own.0 == *place).map(|own| own.1).max();
            Vec::from_iter(order.iter().map(of))
        });
        rules.iter_mut().zip(demands).for_each(|(slot, (rule, _))| *slot = rule);
    }

    fn demands<'s>(&self, step: &'s Statement) -> Vec<(&'s Term, Demand)> {
        let is_place = |term: &Term| {
            matches!(term, Term::Ref(head, _) if !matches!(**head, Term::Var(_))) && self.is_plain(term)
        };
        let is_scalar = |term: &Term| {
            matches!(term, Term::Value(Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_)))
        };
        let (name, mut operands) = match &step.condition {
            _ if step.is_negated || !step.replacements.is_empty() => return Vec::new(),
            Condition::Test(Term::Call(function, arguments)) => {
                (builtin_name(function), Vec::from_iter(arguments))
            }
            Condition::Test(term) => ("", vec![term]),
            Condition::Unify(left, right) => ("equal", vec![left, right]),
            _ => return Vec::new(),
        };
        match (name, &operands[..]) {
            ("equal", &[place, value] | &[value, place]) | ("internal.member_2", &[value, place])
                if is_place(place) && is_scalar(value) =>
            {
                return vec![(place, Demand::Value)];
            }
            ("internal.member_2", &[place, Term::Value(_)]) if is_place(place) => {
                return vec![(place, Demand::Value)];
            }
            ("equal", &[Term::Ref(..), other] | &[other, Term::Ref(..)])
                if !matches!(other, Term::Var(_)) =>
            {
                operands.retain(|operand| !is_place(operand));
            }
            _ => {}
        }
        let mut found = Vec::new();
        operands.reverse();
        while let Some(operand) = operands.pop() {
            match operand {
                _ if is_place(operand) => found.push((operand, Demand::Defined)),
                Term::Collection(_, terms) | Term::Ref(_, terms) => operands.extend(terms.iter().rev()),
                _ => {}
            }
        }
        found
    }

    fn may_fail(&self, step: &Statement) -> bool {
        match &step.condition {
            Condition::Test(term) => self.holds_risk(term),
            Condition::Unify(left, right) => self.holds_risk(left) || self.holds_risk(right),
            _ => true,
        }
    }

    fn holds_risk(&self, term: &Term) -> bool {
        let any = |terms: &[Term]| terms.iter().any(|term| self.holds_risk(term));
        match term {
            Term::Call(function, arguments) => {
                !COMPARISONS.contains(&builtin_name(function)) || any(arguments)
            }
            Term::Ref(head, path) => (matches!(**head, Term::Data) && self.reaches_rules(path)) || any(path),
            Term::Collection(_, terms) => any(terms),
            Term::Comprehension(..) => true,
            _ => false,
        }
    }
}

pub(super) fn builtin_name(function: &Term) -> &'static str {
    if let Term::Function(Function::Builtin(builtin, _)) = function { builtin.name } else { "" }
}
