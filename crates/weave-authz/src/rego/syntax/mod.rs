//! The syntax of Rego, as OPA 1.17 reads it.

mod parser;
mod scanner;
mod terms;

use std::{ops::Range, sync::Arc};

use regorus::Value;

pub(super) use self::parser::parse;
use super::builtins::Builtin;
use crate::PolicyError;

pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
}

/// A stretch of a policy file.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) file: Arc<File>,
    pub(super) range: Range<usize>,
}

pub(super) struct Module {
    /// Where its package is named.
    pub(super) span: Span,
    pub(super) package: Vec<String>,
    /// Each name, and the path from `input` or `data` that it stands for.
    pub(super) imports: Vec<(String, Vec<String>)>,
    pub(super) rules: Vec<Rule>,
    pub(super) is_v0: bool,
}

#[derive(Clone)]
pub(super) struct Rule {
    pub(super) span: Span,
    /// The fixed start of its path under `data`.
    pub(super) path: Vec<String>,
    /// The rest of its path, as `[k].n` in `r[k].n := 1`.
    pub(super) keys: Vec<Term>,
    /// Only a function has any.
    pub(super) parameters: Vec<Term>,
    pub(super) is_default: bool,
    /// Its value is one member of a set.
    pub(super) is_member: bool,
    /// Its body, then each `else`.
    pub(super) clauses: Vec<Clause>,
}

#[derive(Clone)]
pub(super) struct Clause {
    pub(super) span: Span,
    pub(super) body: Vec<Statement>,
    pub(super) value: Term,
}

#[derive(Clone)]
pub(super) struct Statement {
    pub(super) span: Span,
    pub(super) is_negated: bool,
    pub(super) condition: Condition,
    /// What `with` replaces, and by what.
    pub(super) replacements: Vec<(Term, Term)>,
}

#[derive(Clone)]
pub(super) enum Condition {
    /// The term is defined, and not false.
    Test(Term),
    Unify(Term, Term),
    Every {
        key: Term,
        value: Term,
        domain: Term,
        body: Vec<Statement>,
    },
    /// `not` under `import future.keywords.not`, which covers its operands too.
    Not(Vec<Statement>),
    /// This and the two below are gone once names are resolved.
    Assign(Term, Term),
    Declare(Vec<Term>),
    SomeIn {
        key: Term,
        value: Term,
        collection: Term,
    },
}

#[derive(Clone)]
pub(super) enum Term {
    Value(Value),
    /// A name as it is written. It becomes one of the four below.
    Name(String, Span),
    /// A local variable. What follows a `#` tells it from others of its name.
    Var(String),
    /// With the index of this read in the survey.
    Input(usize),
    Data,
    Function(Function),
    Ref(Box<Term>, Vec<Term>),
    Call(Box<Term>, Vec<Term>),
    Collection(Shape, Vec<Term>),
    Comprehension(Shape, Vec<Term>, Vec<Statement>),
}

/// The terms of an object are its keys and values in turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Array,
    Set,
    Object,
}

#[derive(Clone)]
pub(super) enum Function {
    /// With the index of this read in the survey, if it reads the clock or chance.
    Builtin(&'static Builtin, Option<usize>),
    /// By its path under `data`, with the number of its parameters.
    Rule(Vec<String>, usize),
}

impl Span {
    pub(super) fn text(&self) -> &str {
        &self.file.text[self.range.clone()]
    }

    pub(super) fn line(&self) -> u32 {
        self.before().bytes().filter(|&byte| byte == b'\n').count() as u32 + 1
    }

    /// `FILE:LINE:COLUMN`.
    pub(super) fn place(&self) -> String {
        let column = self.before().chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{}:{}:{column}", self.file.name, self.line())
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.range.contains(&other.range.start)
    }

    pub(super) fn error(&self, message: impl std::fmt::Display) -> PolicyError {
        PolicyError::Invalid(format!("{}: {message}", self.place()))
    }

    fn before(&self) -> &str {
        &self.file.text[..self.range.start]
    }
}

impl Statement {
    pub(super) fn new(span: Span, condition: Condition) -> Self {
        Self { span, is_negated: false, condition, replacements: Vec::new() }
    }
}

impl Term {
    pub(super) fn string(text: &str) -> Self {
        Self::Value(text.into())
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Value(Value::String(text)) => Some(text),
            _ => None,
        }
    }

    /// A collection of constants is a constant.
    pub(super) fn collection(shape: Shape, terms: Vec<Self>) -> Self {
        let constant = |term: &Self| if let Self::Value(value) = term { Some(value.clone()) } else { None };
        let Some(values) = terms.iter().map(constant).collect::<Option<Vec<_>>>() else {
            return Self::Collection(shape, terms);
        };
        Self::Value(match shape {
            Shape::Array => values.into(),
            Shape::Set => super::builtins::set_of(&values),
            Shape::Object => super::builtins::object_of(&values),
        })
    }

    /// This term, followed by more of a path.
    pub(super) fn extended(self, more: impl IntoIterator<Item = Self>) -> Self {
        let (head, mut path) = match self {
            Self::Ref(head, path) => (head, path),
            head => (Box::new(head), Vec::new()),
        };
        path.extend(more);
        Self::Ref(head, path)
    }
}

impl Shape {
    /// The terms that a value can be matched against: not the members of a set, nor the keys of an object.
    pub(super) fn bindable(self, terms: &[Term]) -> impl Iterator<Item = &Term> {
        let (first, stride) = match self {
            Self::Array => (0, 1),
            Self::Object => (1, 2),
            Self::Set => (terms.len(), 1),
        };
        terms.iter().skip(first).step_by(stride)
    }
}

impl Function {
    pub(super) fn arity(&self) -> usize {
        match self {
            Self::Builtin(builtin, _) => builtin.arity,
            Self::Rule(_, arity) => *arity,
        }
    }
}

/// The strings that a path starts with.
pub(super) fn fixed_start(path: &[Term]) -> Vec<String> {
    path.iter().map_while(Term::as_str).map(str::to_owned).collect()
}
