//! The ways in which a rule can get a value, as they are written.

use super::{
    policy::Policy,
    syntax::{Span, Statement, Term},
};

/// One body of a rule: its first, or an `else`.
pub(super) struct Clause<'a> {
    /// Where it is written.
    pub(super) span: &'a Span,
    pub(super) conditions: &'a [Statement],
    pub(super) value: &'a Term,
    /// It counts only if the clauses before it, back to one that is no `else`, have no value.
    pub(super) is_else: bool,
    /// It adds a member to a set or an object, and is not the whole value.
    pub(super) is_member: bool,
}

/// All that defines one path under `data`. Functions are left out.
#[derive(Default)]
pub(super) struct Definition<'a> {
    pub(super) clauses: Vec<Clause<'a>>,
    pub(super) default: Option<(&'a Span, &'a Term)>,
}

impl<'a> Definition<'a> {
    pub(super) fn of(policy: &'a Policy, path: &[String]) -> Self {
        let mut definition = Self::default();
        for rule in
            policy.rules.iter().filter(|rule| rule.path.starts_with(path) && rule.parameters.is_empty())
        {
            if rule.is_default {
                definition.default = Some((&rule.span, &rule.clauses[0].value));
                continue;
            }
            definition.clauses.extend(rule.clauses.iter().enumerate().map(|(index, clause)| Clause {
                span: if index == 0 { &rule.span } else { &clause.span },
                conditions: &clause.body,
                value: &clause.value,
                is_else: index > 0,
                is_member: rule.is_member || !rule.keys.is_empty() || rule.path.len() > path.len(),
            }));
        }
        definition
    }
}
