//! Evaluates the operands of a statement in OPA's order, and no further than OPA does.

use super::{Compiler, Emitted, body::Body};
use crate::rego::{
    builtins::Builtin,
    syntax::{Condition, Function, Span, Statement, Term},
};

impl Compiler<'_> {
    /// regorus evaluates every operand, where OPA stops at the first that has no value.
    pub(super) fn needs_order(&self, terms: &[&Term]) -> bool {
        let (mut pending, mut parts) = (terms.to_vec(), Vec::new());
        while let Some(term) = pending.pop() {
            match term {
                Term::Collection(_, terms) => pending.extend(terms),
                Term::Ref(..) | Term::Comprehension(..) => parts.push(term),
                _ => {}
            }
        }
        parts.len() > 1 && !parts.iter().all(|part| self.is_plain(part))
    }

    /// A `not` covers no argument of a call.
    pub(super) fn lift_arguments(
        &mut self,
        body: &mut Body,
        terms: &[Term],
        at: &Span,
    ) -> Emitted<Vec<Term>> {
        let is_apart = body.is_negated() || self.needs_order(&Vec::from_iter(terms));
        terms.iter().map(|term| self.lift_one(body, term, is_apart, at)).collect()
    }

    /// Lifts the keys and members of both sides of an equality. They come first, and a `not` does not cover them.
    pub(super) fn lift_nested(
        &mut self,
        body: &mut Body,
        sides: [&Term; 2],
        at: &Span,
    ) -> Emitted<[Term; 2]> {
        let is_apart = body.is_negated() || self.needs_order(&sides);
        let mut sides = sides.map(Term::clone);
        for side in sides.iter_mut().filter(|_| is_apart) {
            if let Term::Ref(_, terms) | Term::Collection(_, terms) = side {
                for term in terms {
                    *term = self.lift_one(body, term, true, at)?;
                }
            }
        }
        Ok(sides)
    }

    /// Lifts the sides themselves: a reference before a comprehension.
    pub(super) fn lift_sides(&mut self, body: &mut Body, sides: [&Term; 2], at: &Span) -> Emitted<[Term; 2]> {
        let is_apart = self.needs_order(&sides);
        let [first, second] = match sides {
            [left @ Term::Comprehension(..), right @ Term::Ref(..)] => [right, left],
            _ => sides,
        };
        if matches!(second, Term::Comprehension(..)) {
            body.assume(first);
        }
        let is_value = match first {
            Term::Ref(head, path) => !matches!(**head, Term::Data) || self.reaches_rules(path),
            Term::Var(name) => body.code_of(name).is_some(),
            Term::Comprehension(..) => true,
            _ => false,
        };
        let (first, mut second) = (self.lift_one(body, first, is_apart, at)?, second.clone());
        // OPA leaves a comprehension alone if the value before it is of another kind.
        if let (Term::Comprehension(shape, _, statements), Some(check)) =
            (&mut second, Builtin::any_named("may_equal").filter(|_| is_value))
        {
            let operands = vec![first.clone(), Term::collection(*shape, Vec::new())];
            let call = Term::Call(Box::new(Term::Function(Function::Builtin(check, None))), operands);
            statements.insert(0, Statement::new(at.clone(), Condition::Test(call)));
        }
        Ok([first, self.lift_one(body, &second, is_apart, at)?])
    }
}
