//! References, comprehensions and unification.

use super::{
    Compiler, Emitted, STORED, Stop, TRACE,
    body::{Body, Wanted, is_wildcard},
    quoted,
};
use crate::rego::{
    builtins,
    syntax::{Function, Shape, Span, Term},
};

impl Compiler<'_> {
    pub(super) fn lift<const N: usize>(
        &mut self,
        body: &mut Body,
        terms: [&Term; N],
        is_covered: bool,
        at: &Span,
    ) -> Emitted<[Term; N]> {
        let lifted = self.lift_all(body, &terms, is_covered, at)?;
        Ok(std::array::from_fn(|index| lifted[index].clone()))
    }

    /// Evaluates the references and comprehensions in `terms`, and puts variables in their places.
    ///
    /// A `not` covers only the references that are themselves `terms`, and those only if `is_covered`.
    pub(super) fn lift_all(
        &mut self,
        body: &mut Body,
        terms: &[&Term],
        is_covered: bool,
        at: &Span,
    ) -> Emitted<Vec<Term>> {
        let (mut pending, mut parts) = (terms.to_vec(), Vec::new());
        while let Some(term) = pending.pop() {
            match term {
                Term::Collection(_, terms) => pending.extend(terms),
                Term::Ref(..) | Term::Comprehension(..) => parts.push(term),
                _ => {}
            }
        }
        // regorus evaluates every operand, where OPA stops at the first that has no value.
        let is_apart =
            body.is_negated() || (parts.len() > 1 && !parts.iter().all(|part| self.is_plain(part)));
        let stays = |term: &Term| is_covered && !matches!(term, Term::Collection(..));
        let is_negated = body.is_negated();
        terms
            .iter()
            .map(|term| self.lift_one(body, term, is_apart && !(is_negated && stays(term)), at))
            .collect()
    }

    fn lift_one(&mut self, body: &mut Body, term: &Term, is_apart: bool, at: &Span) -> Emitted<Term> {
        let code = match term {
            Term::Collection(shape, terms) => {
                let terms = terms.iter().map(|term| self.lift_one(body, term, is_apart, at));
                return Ok(Term::Collection(*shape, terms.collect::<Emitted<_>>()?));
            }
            Term::Ref(head, path) => self.reference(body, head, path, at)?,
            Term::Comprehension(shape, heads, statements) => {
                let mut inner = body.inner();
                let head = self.body(&mut inner, statements, &Vec::from_iter(heads), at, false)?.join(": ");
                enclosed(*shape, &format!("{head} | {}", self.text_of(inner, Wanted::EverySolution)))
            }
            _ => return Ok(term.clone()),
        };
        let (variable, code) = (self.name('$'), if is_apart { self.assign(body, &code) } else { code });
        body.define(&variable, code);
        Ok(Term::Var(variable))
    }

    /// Whether it is a reference that neither iterates nor evaluates a rule.
    pub(super) fn is_plain(&self, term: &Term) -> bool {
        let Term::Ref(head, path) = term else { return false };
        path.iter().all(|segment| matches!(segment, Term::Value(_)))
            && !(matches!(**head, Term::Data) && self.reaches_rules(path))
    }

    fn reference(&mut self, body: &mut Body, head: &Term, path: &[Term], at: &Span) -> Emitted {
        let (mut code, rest) = match head {
            Term::Input(read) => (self.traced(Some(*read), "input".to_owned()), path),
            Term::Data => self.document(path, at)?,
            _ => (self.render(body, head)?, path),
        };
        // In the data files, OPA takes `1` and `"1"` for the same key.
        let is_stored = matches!(head, Term::Data) && code.starts_with(STORED);
        let is_apart =
            body.is_negated() || !rest.iter().all(|key| !matches!(key, Term::Ref(..)) || self.is_plain(key));
        let keys =
            rest.iter().map(|key| self.lift_one(body, key, is_apart, at)).collect::<Emitted<Vec<_>>>()?;
        for key in keys {
            let is_field = |field: &&str| !(is_stored && field.parse::<i64>().is_ok());
            code = match key.as_str().filter(is_field) {
                Some(field) if !matches!(head, Term::Value(_)) => format!("{code}[{}]", quoted(field)),
                _ if is_ready(body, &key) => {
                    let key = self.render(body, &key)?;
                    self.helper(if is_stored { "stored_at" } else { "at" }, &[&code, &key])
                }
                _ if is_wildcard(&key) && !body.is_negated() => {
                    let values = self.helper("values", &[&code]);
                    self.each(body, values)
                }
                _ => {
                    let collection = self.variable_for(body, code);
                    let keys = self.helper("keys", &[&collection]);
                    let each = self.each(body, keys);
                    self.bind(body, &key, each.clone())?;
                    self.helper("at", &[&collection, &each])
                }
            };
        }
        Ok(code)
    }

    /// The code for a term that has been lifted.
    pub(super) fn render(&mut self, body: &Body, term: &Term) -> Emitted {
        match term {
            Term::Value(value) => Ok(self.constant(value)),
            Term::Var(name) => body.code_of(name).cloned().ok_or_else(|| Stop::Unbound(name.clone())),
            Term::Collection(shape, terms) => {
                let mut items =
                    terms.iter().map(|term| self.render(body, term)).collect::<Emitted<Vec<_>>>()?;
                if *shape == Shape::Object {
                    items = items.chunks(2).map(|pair| pair.join(": ")).collect();
                }
                Ok(enclosed(*shape, &items.join(", ")))
            }
            _ => Err(Stop::Unbound("?".to_owned())),
        }
    }

    pub(super) fn unify(&mut self, body: &mut Body, left: &Term, right: &Term, at: &Span) -> Emitted<()> {
        let mut pairs = vec![self.lift(body, [left, right], true, at)?];
        while !pairs.is_empty() {
            let ready = pairs.iter().position(|pair| pair.iter().any(|side| is_ready(body, side)));
            let [left, right] = pairs
                .remove(ready.or_else(|| pairs.iter().position(|pair| parts(pair).is_some())).unwrap_or(0));
            match parts(&[left.clone(), right.clone()]) {
                Some(parts) if ready.is_none() => pairs.extend(parts),
                _ => {
                    let (pattern, value) = if is_ready(body, &left) { (right, left) } else { (left, right) };
                    let code = self.render(body, &value)?;
                    self.bind(body, &pattern, code)?;
                }
            }
        }
        Ok(())
    }

    /// Matches a value against a pattern. An array or an object matches only one of the same size.
    pub(super) fn bind(&mut self, body: &mut Body, pattern: &Term, code: String) -> Emitted<()> {
        match pattern {
            Term::Var(name) if body.code_of(name).is_none() && body.may_bind(name) => {
                let code = self.variable_for(body, code);
                body.define(name, code);
            }
            Term::Collection(shape @ (Shape::Array | Shape::Object), terms) if !is_ready(body, pattern) => {
                let (whole, size) =
                    (self.variable_for(body, code), shape.bindable(terms).count().to_string());
                let check = if *shape == Shape::Array { "is_array_of" } else { "is_object_of" };
                body.test("", &self.helper(check, &[&whole, &size]));
                for (index, part) in shape.bindable(terms).enumerate() {
                    let key = match shape {
                        Shape::Array => index.to_string(),
                        _ => self.render(body, &terms[2 * index])?,
                    };
                    let code = self.helper("at", &[&whole, &key]);
                    self.bind(body, part, code)?;
                }
            }
            _ => {
                let code = format!("{code} == {}", self.render(body, pattern)?);
                body.test("", &code);
            }
        }
        Ok(())
    }

    fn variable_for(&mut self, body: &mut Body, code: String) -> String {
        let is_variable = code.starts_with(['v', 'a']) && code[1..].bytes().all(|byte| byte.is_ascii_digit());
        if is_variable { code } else { self.assign(body, &code) }
    }

    pub(super) fn invocation(&mut self, function: &Function, arguments: &[String], at: &Span) -> Emitted {
        let listed = arguments.join(", ");
        Ok(match function {
            Function::Rule(..) => format!("{}({listed})", self.function_name(function, at)?),
            Function::Builtin(builtin, read) => {
                let code = if self.policy.replaced_builtins.contains(builtin.name) {
                    let listed = if arguments.is_empty() { "0" } else { &listed };
                    format!("{}({listed})", self.function_name(function, at)?)
                } else {
                    self.builtin_call(builtin, arguments)
                };
                self.traced(*read, code)
            }
        })
    }

    pub(super) fn builtin_call(&mut self, builtin: &builtins::Builtin, arguments: &[String]) -> String {
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        match (builtin.name, &arguments[..]) {
            ("equal", [left, right]) => format!("({left} == {right})"),
            ("neq", [left, right]) => format!("({left} != {right})"),
            // regorus gives these two the same answer throughout an evaluation.
            ("time.now_ns", _) => "time.now_ns()".to_owned(),
            ("rand.intn", [name, _]) => {
                format!("rand.intn({name}, {})", self.helper(builtin.name, &arguments))
            }
            _ => self.helper(builtin.name, &arguments),
        }
    }

    fn traced(&self, read: Option<usize>, code: String) -> String {
        match read.filter(|_| self.is_traced) {
            Some(read) => format!("{TRACE}({read}, {code})"),
            None => code,
        }
    }
}

/// Whether every variable in a lifted term has a value.
fn is_ready(body: &Body, term: &Term) -> bool {
    match term {
        Term::Var(name) => body.code_of(name).is_some(),
        Term::Collection(_, terms) => terms.iter().all(|term| is_ready(body, term)),
        _ => true,
    }
}

/// The parts that must unify, if two patterns have the same shape.
fn parts(pair: &[Term; 2]) -> Option<Vec<[Term; 2]>> {
    let [Term::Collection(shape, left), Term::Collection(other, right)] = pair else { return None };
    if shape != other || left.len() != right.len() {
        return None;
    }
    let partner = |key: &Term| {
        let is_same =
            |entry: &&[Term]| matches!((key, &entry[0]), (Term::Value(a), Term::Value(b)) if a == b);
        right.chunks(2).find(is_same).map(|entry| entry[1].clone())
    };
    match shape {
        Shape::Array => Some(left.iter().zip(right).map(|(a, b)| [a.clone(), b.clone()]).collect()),
        Shape::Object => left.chunks(2).map(|entry| Some([entry[1].clone(), partner(&entry[0])?])).collect(),
        Shape::Set => None,
    }
}

fn enclosed(shape: Shape, inside: &str) -> String {
    if shape == Shape::Array { format!("[{inside}]") } else { format!("{{{inside}}}") }
}
