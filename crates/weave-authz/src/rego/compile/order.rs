//! The order in which OPA keeps the members of a set or an object that is written out, and so evaluates them.

use std::cmp::Ordering;

use super::expand::builtin_name;
use crate::rego::{
    builtins::{self, is_scalar},
    syntax::{Function, Shape, Term},
};

/// A member that is written twice counts once.
pub(super) fn arrange(shape: Shape, terms: &mut Vec<Term>) {
    match shape {
        Shape::Array => {}
        Shape::Set => {
            terms.sort_by(compare);
            terms.dedup_by(|a, b| compare(a, b).is_eq());
        }
        Shape::Object => {
            let mut entries = Vec::from_iter(terms.chunks(2));
            entries.sort_by(|a, b| compare(&a[0], &b[0]));
            *terms = entries.concat();
        }
    }
}

fn compare(a: &Term, b: &Term) -> Ordering {
    let in_turn = |a: &[Term], b: &[Term]| {
        a.iter()
            .zip(b)
            .map(|(a, b)| compare(a, b))
            .find(|order| order.is_ne())
            .unwrap_or(a.len().cmp(&b.len()))
    };
    rank(a).cmp(&rank(b)).then_with(|| match (a, b) {
        (Term::Value(a), Term::Value(b)) => builtins::compare(a, b),
        (Term::Ref(a, rest_a), Term::Ref(b, rest_b)) | (Term::Call(a, rest_a), Term::Call(b, rest_b)) => {
            compare(a, b).then_with(|| in_turn(rest_a, rest_b))
        }
        (Term::Collection(_, a), Term::Collection(_, b)) => in_turn(a, b),
        (Term::Comprehension(_, heads_a, a), Term::Comprehension(_, heads_b, b)) => {
            let [a, b] = [a, b].map(|body| body.iter().map(|statement| statement.span.text()));
            a.cmp(b).then_with(|| in_turn(heads_a, heads_b))
        }
        _ => Ordering::Equal,
    })
}

/// The kind of a term, and its name as OPA's compiler has it.
fn rank(term: &Term) -> (u8, String) {
    let of_shape = |shape: &Shape| {
        [Shape::Array, Shape::Object, Shape::Set].iter().take_while(|it| *it != shape).count() as u8
    };
    match term {
        Term::Value(value) if is_scalar(value) => (0, String::new()),
        Term::Call(function, _) if builtin_name(function) == "internal.template_string" => {
            (0, "$".to_owned())
        }
        // Declared variables are numbered first, then those that the compiler makes.
        Term::Var(name) | Term::Name(name, _) => match name.split_once('#') {
            Some((_, number)) => (1, format!("#{number:0>7}")),
            None => (1, name.clone()),
        },
        Term::Data => (1, "data".to_owned()),
        Term::Input(_) => (1, "input".to_owned()),
        Term::Function(Function::Builtin(builtin, _)) => (1, builtin.name.to_owned()),
        Term::Function(Function::Rule(path, _)) => (1, format!("data.{}", path.join("."))),
        Term::Ref(..) => (2, String::new()),
        Term::Value(_) => (3, String::new()),
        Term::Collection(shape, _) => (4 + of_shape(shape), String::new()),
        Term::Comprehension(shape, ..) => (7 + of_shape(shape), String::new()),
        Term::Call(..) => (10, String::new()),
    }
}
