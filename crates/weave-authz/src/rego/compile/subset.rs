//! Leaves out of a large policy the definitions that cannot hold for a caller.
//!
//! A definition's preconditions are those of its statements that read only what recurs from call to call, and that
//! come before anything else in it can fail. If they have no solution, the definition gives no value and no error.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Compiler, PACKAGE,
    body::{Body, Wanted, has_comprehension, terms_of, variables_in},
    demands::Places,
    rules::{Done, Key, refusal},
};
use crate::rego::{
    policy::Node,
    syntax::{Condition, Rule, Statement, Term},
};

/// With fewer, trying them all is quicker than looking up which to try.
const MIN_DEFINITIONS: usize = 12;
/// Each is written with all before it, so only the first so many of a definition are looked at.
const MAX_STATEMENTS: usize = 8;

/// The definitions that may be left out.
#[derive(Default)]
pub(in crate::rego) struct Optional {
    /// By their index in the policy.
    preconditions: HashMap<usize, Vec<Statement>>,
    /// By a rule's path. OPA orders its clauses by what all of them mention, also those that are left out.
    places: HashMap<Vec<String>, Places>,
}

impl Optional {
    pub(in crate::rego) fn count(&self) -> usize {
        self.preconditions.len()
    }
}

/// A policy with only some of its optional definitions.
pub(super) struct Subset<'a> {
    optional: &'a Optional,
    /// In order.
    kept: Arc<[usize]>,
}

impl Subset<'_> {
    pub(super) fn has(&self, definition: usize) -> bool {
        !self.optional.preconditions.contains_key(&definition) || self.kept.binary_search(&definition).is_ok()
    }

    pub(super) fn places_of(&self, rule: &Rule) -> Option<&Places> {
        self.optional.places.get(&rule.path)
    }
}

impl<'a> Compiler<'a> {
    /// Writes a policy that has, of the `optional` definitions, only those that are `kept`.
    pub(in crate::rego) fn with_only(self, optional: &'a Optional, kept: Arc<[usize]>) -> Self {
        Self { subset: Some(Subset { optional, kept }), ..self }
    }

    /// Those among the rules that have been written, if leaving them out is worth it.
    pub(in crate::rego) fn optional_definitions(mut self) -> Done<Option<Optional>> {
        // Under a `with`, a rule does not read the decision's input. And with no changing read, answers are cached.
        if self.has_replacements || self.changing_reads == 0 {
            return Ok(None);
        }
        let (policy, mut optional) = (self.policy, Optional::default());
        let paths = Vec::from_iter(self.written.keys().filter_map(|key| match key {
            Key::Rule(path) => Some(path.clone()),
            _ => None,
        }));
        for path in paths {
            let Some(node) = policy.root.find(&path).filter(|node| self.may_thin_out(node)) else { continue };
            let definitions = Vec::from_iter(node.rules.iter().filter(|&&it| !policy.rules[it].is_default));
            // The first stays, so that the rule is still defined.
            for &index in definitions.iter().skip(1).copied() {
                let preconditions = self.preconditions(&policy.rules[index]);
                optional.preconditions.extend((!preconditions.is_empty()).then_some((index, preconditions)));
            }
            let mut places = Places::default();
            for draft in self.drafts(&Vec::from_iter(definitions.iter().map(|&&it| &policy.rules[it])))? {
                self.demands(draft.body.steps(), &[], &mut places);
            }
            optional.places.insert(path, places);
        }
        Ok((optional.preconditions.len() >= MIN_DEFINITIONS).then_some(optional))
    }

    /// The path of a rule whose value is the set of the `optional` definitions whose preconditions hold.
    pub(in crate::rego) fn possible_definitions(&mut self, optional: &Optional) -> Done {
        let name = self.name('r');
        for (index, preconditions) in &optional.preconditions {
            let (mut body, at) = (Body::default(), &self.policy.rules[*index].span);
            self.body(&mut body, preconditions, &[], at).map_err(|stop| refusal(stop, at))?;
            let text = self.text_of(body, Wanted::EverySolution);
            self.text += &format!("{name} contains {index} if {{ {text} }}\n");
        }
        Ok(format!("data.{PACKAGE}.{name}"))
    }

    /// Whether it is a plain set, or has one constant value. Among several values, even a definition that does not
    /// hold decides whether OPA stops at the first that does.
    fn may_thin_out(&self, node: &Node) -> bool {
        let rules = node.rules.iter().map(|&index| &self.policy.rules[index]).filter(|rule| !rule.is_default);
        let mut constant = None;
        let is_plain = |rule: &'a Rule| match &rule.clauses[..] {
            _ if !rule.keys.is_empty() => false,
            [_] if rule.is_member => true,
            [only] => matches!(&only.value, Term::Value(value) if value == *constant.get_or_insert(value)),
            _ => false,
        };
        node.arity == 0 && node.children.is_empty() && { rules }.all(is_plain)
    }

    fn preconditions(&mut self, rule: &Rule) -> Vec<Statement> {
        let (statements, mut kept, mut kept_risks) = (&rule.clauses[0].body, Vec::new(), 0);
        let mut passed_over = HashSet::new();
        for (index, statement) in statements.iter().enumerate().take(MAX_STATEMENTS) {
            let (terms, mut variables) = (terms_of(statement), HashSet::new());
            terms.iter().for_each(|term| variables_in(term, &mut variables));
            // A body inside it could take a variable of another statement's for its own.
            let is_flat = matches!(statement.condition, Condition::Test(_) | Condition::Unify(..))
                && !terms.into_iter().any(has_comprehension);
            kept.push(statement.clone());
            match (is_flat && variables.is_disjoint(&passed_over)).then(|| self.try_writing(&kept, rule)) {
                Some(Some(Effects { changing_reads: 0, risks })) => kept_risks = risks,
                _ => {
                    kept.pop();
                    passed_over.extend(variables);
                    if self.try_writing(&statements[..=index], rule).is_none_or(|all| all.risks > kept_risks)
                    {
                        break;
                    }
                }
            }
        }
        kept
    }

    /// `None` if they need a variable that they do not bind.
    fn try_writing(&mut self, statements: &[Statement], rule: &Rule) -> Option<Effects> {
        let (changing_reads, risks) = (self.changing_reads, self.risks);
        self.body(&mut Body::default(), statements, &[], &rule.span).ok()?;
        Some(Effects { changing_reads: self.changing_reads - changing_reads, risks: self.risks - risks })
    }
}

/// By how much writing some statements has raised the compiler's counts.
struct Effects {
    changing_reads: usize,
    risks: usize,
}
