//! Gives each nested call a statement of its own, as OPA does. So `not` never covers a nested call.

use super::{Compiler, order::arrange};
use crate::rego::syntax::{Condition, Function, Statement, Term};

impl Compiler<'_> {
    pub(super) fn expand(&mut self, body: &[Statement]) -> Vec<Statement> {
        let mut steps = Vec::new();
        for written in body {
            let mut statement = Statement::new(written.span.clone(), written.condition.clone());
            let mut replacements = written.replacements.clone();
            // The calls in all the values come before the references in any.
            replacements.iter_mut().for_each(|(_, value)| self.hoist(value, &statement, &mut steps));
            for (_, value) in &mut replacements {
                if !matches!(value, Term::Value(_) | Term::Var(_) | Term::Function(_)) {
                    self.set_apart(value, &statement, &mut steps);
                }
            }
            statement.replacements = replacements;

            let mut condition = statement.condition.clone();
            match &mut condition {
                Condition::Test(Term::Call(_, arguments)) => {
                    arguments.iter_mut().for_each(|argument| self.hoist(argument, &statement, &mut steps));
                }
                Condition::Test(term) => self.hoist(term, &statement, &mut steps),
                Condition::Unify(variable @ Term::Var(_), Term::Call(function, arguments))
                    if !written.is_negated =>
                {
                    arguments.iter_mut().for_each(|argument| self.hoist(argument, &statement, &mut steps));
                    arguments.push(variable.clone());
                    condition = Condition::Test(Term::Call(function.clone(), std::mem::take(arguments)));
                }
                Condition::Unify(left, right) => {
                    self.hoist(left, &statement, &mut steps);
                    self.hoist(right, &statement, &mut steps);
                }
                Condition::Every { domain, .. } => self.set_apart(domain, &statement, &mut steps),
                _ => {}
            }
            steps.push(Statement { is_negated: written.is_negated, condition, ..statement });
        }
        steps
    }

    pub(super) fn temporary(&mut self) -> Term {
        Term::Var(self.name('$'))
    }

    fn hoist(&mut self, term: &mut Term, within: &Statement, steps: &mut Vec<Statement>) {
        match term {
            Term::Call(..) => self.set_apart(term, within, steps),
            Term::Ref(head, path) => {
                if matches!(**head, Term::Call(..) | Term::Collection(..) | Term::Comprehension(..)) {
                    self.set_apart(head, within, steps);
                }
                path.iter_mut().for_each(|segment| self.hoist(segment, within, steps));
            }
            Term::Collection(shape, terms) => {
                arrange(*shape, terms);
                terms.iter_mut().for_each(|term| self.hoist(term, within, steps));
            }
            _ => {}
        }
    }

    /// Binds a new variable to `term` beforehand, and puts that in its place.
    fn set_apart(&mut self, term: &mut Term, within: &Statement, steps: &mut Vec<Statement>) {
        let variable = self.temporary();
        let condition = Condition::Unify(variable.clone(), std::mem::replace(term, variable));
        let replacements = within.replacements.clone();
        steps.extend(
            self.expand(&[Statement { replacements, ..Statement::new(within.span.clone(), condition) }]),
        );
    }
}

pub(super) fn builtin_name(function: &Term) -> &'static str {
    if let Term::Function(Function::Builtin(builtin, _)) = function { builtin.name } else { "" }
}
