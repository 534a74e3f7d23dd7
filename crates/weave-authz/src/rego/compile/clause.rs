//! One body of a rule, with its parameters and its head.

use super::{
    Compiler,
    body::Body,
    rules::{Done, refusal},
};
use crate::rego::syntax::{Clause, Condition, Rule, Shape, Statement, Term};

/// The start of the variables for the arguments. Matching them is no statement of the policy's.
pub(super) const ARGUMENT: &str = "$a";

/// A clause whose statements are written, and can still be added to.
pub(super) struct Draft<'a> {
    pub(super) rule: &'a Rule,
    pub(super) clause: &'a Clause,
    /// Which definition of its rule it belongs to.
    pub(super) definition: usize,
    pub(super) body: Body,
    /// The code for its keys and its value.
    pub(super) results: Vec<String>,
    pub(super) may_fail: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn drafts(&mut self, rules: &[&'a Rule]) -> Done<Vec<Draft<'a>>> {
        let mut drafts = Vec::new();
        for (definition, rule) in rules.iter().enumerate() {
            for clause in &rule.clauses {
                drafts.push(self.draft(rule, clause, definition, &[], &[])?);
            }
        }
        Ok(drafts)
    }

    /// It yields only what lies under the keys whose code is `asked`. The fixed keys `above` come first.
    pub(super) fn draft(
        &mut self,
        rule: &'a Rule,
        clause: &'a Clause,
        definition: usize,
        above: &[String],
        asked: &[String],
    ) -> Done<Draft<'a>> {
        let (mut body, risks) = (Body::default(), self.risks);
        let unify = |left, right| Statement::new(clause.span.clone(), Condition::Unify(left, right));
        let arguments = Vec::from_iter(
            parameters(rule.parameters.len()).iter().chain(asked).enumerate().map(|(index, code)| {
                body.define(&format!("{ARGUMENT}{index}"), code.clone());
                Term::Var(format!("{ARGUMENT}{index}"))
            }),
        );
        let mut head = Vec::from_iter(above.iter().map(|key| Term::string(key)));
        head.extend(rule.keys.iter().chain([&clause.value]).cloned());
        let keys = if rule.is_member { head.len() } else { head.len() - 1 };

        let (mut patterns, mut last) = (rule.parameters.clone(), Vec::new());
        for (index, key) in head.iter_mut().enumerate().take(keys.min(asked.len())) {
            // OPA matches the asked key against the head before it runs the body.
            let is_pattern = matches!(key, Term::Value(_) | Term::Var(_))
                || (index == above.len() + rule.keys.len() && is_pattern(key));
            patterns.push(if is_pattern { self.expectation(key, &mut body) } else { self.temporary() });
            if !matches!(key, Term::Value(_) | Term::Var(_)) {
                let variable = self.temporary();
                body.expect(&variable, &arguments[index]);
                last.push(unify(variable.clone(), std::mem::replace(key, variable)));
            }
        }
        let first = patterns.into_iter().zip(arguments).map(|(pattern, argument)| unify(pattern, argument));
        let statements = Vec::from_iter(first.chain(clause.body.iter().cloned()).chain(last));
        let results = self.body(&mut body, &statements, &Vec::from_iter(&head), &clause.span);
        let results = results.map_err(|stop| refusal(stop, &clause.span))?;
        Ok(Draft { rule, clause, definition, body, results, may_fail: self.risks > risks })
    }

    /// `key` with new variables. The body must give each of the old ones the value that the new one gets.
    fn expectation(&mut self, key: &Term, body: &mut Body) -> Term {
        match key {
            Term::Value(_) => key.clone(),
            Term::Collection(shape, terms) => {
                Term::Collection(*shape, terms.iter().map(|term| self.expectation(term, body)).collect())
            }
            _ => {
                let expected = self.temporary();
                body.expect(key, &expected);
                expected
            }
        }
    }
}

pub(super) fn parameters(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("a{index}")).collect()
}

/// Whether a member can be taken apart before the body has run.
fn is_pattern(term: &Term) -> bool {
    match term {
        Term::Value(_) | Term::Var(_) | Term::Call(..) => true,
        Term::Collection(Shape::Array, terms) => terms.iter().all(is_pattern),
        Term::Collection(Shape::Object, terms) => {
            terms.chunks(2).all(|entry| matches!(entry[0], Term::Value(_)) && is_pattern(&entry[1]))
        }
        _ => false,
    }
}
