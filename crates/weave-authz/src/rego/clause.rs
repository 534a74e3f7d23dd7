//! The ways in which a rule can get a value, as they are written.

use std::ops::Range;

use regorus::unstable::{Expr, LiteralStmt, Module, Ref, Rule, RuleHead, Span};

use super::survey::{fixed_path, head};

/// One body of a rule: its first, or an `else`.
pub(super) struct Clause<'a> {
    pub(super) module: &'a Module,
    /// Where it is written.
    pub(super) span: &'a Span,
    pub(super) conditions: &'a [LiteralStmt],
    /// Without one, it is `true`.
    pub(super) value: Option<&'a Expr>,
    /// It counts only if the clauses before it, back to one that is no `else`, have no value.
    pub(super) is_else: bool,
    /// It adds a member to a set or an object, and is not the whole value.
    pub(super) is_member: bool,
}

/// All that defines one path under `data`. Functions are left out.
#[derive(Default)]
pub(super) struct Definition<'a> {
    pub(super) clauses: Vec<Clause<'a>>,
    pub(super) default: Option<(&'a Span, &'a Expr)>,
}

impl<'a> Definition<'a> {
    pub(super) fn of(modules: &'a [Ref<Module>], path: &[String]) -> Self {
        let mut definition = Self::default();
        for module in modules {
            for rule in &module.policy {
                let defined = [fixed_path(&module.package.refr), fixed_path(head(rule))].concat();
                if defined.starts_with(path) {
                    definition.add(module, rule, defined.len() > path.len());
                }
            }
        }
        definition
    }

    fn add(&mut self, module: &'a Module, rule: &'a Rule, is_below: bool) {
        let (span, head, bodies) = match rule {
            Rule::Default { span, value, .. } => return self.default = Some((span, value)),
            Rule::Spec { span, head, bodies } => (span, head, bodies),
        };
        let (value, is_member) = match head {
            RuleHead::Compr { refr, assign, .. } => (
                assign.as_ref().map(|assign| &*assign.value),
                is_below || matches!(**refr, Expr::RefBrack { .. }),
            ),
            RuleHead::Set { key, .. } => (key.as_deref(), true),
            RuleHead::Func { .. } => return,
        };
        if bodies.is_empty() {
            self.clauses.push(Clause { module, span, conditions: &[], value, is_else: false, is_member });
        }
        self.clauses.extend(bodies.iter().enumerate().map(|(index, body)| Clause {
            module,
            span: if index == 0 { span } else { &body.span },
            conditions: &body.query.stmts,
            value: if body.is_else { body.assign.as_ref().map(|assign| &*assign.value) } else { value },
            is_else: body.is_else,
            is_member,
        }));
    }
}

/// The bytes of a span. The parser leaves out the quote of a string at either end.
pub(super) fn extent(span: &Span) -> Range<usize> {
    let bytes = span.source.contents().as_bytes();
    let quote_at = |index: usize| usize::from(matches!(bytes.get(index), Some(b'"' | b'`')));
    let (start, end) = (span.start as usize, span.end as usize);
    start - start.checked_sub(1).map_or(0, quote_at)..end + quote_at(end)
}

pub(super) fn written(span: &Span) -> &str {
    span.source.contents().get(extent(span)).unwrap_or_default()
}
