//! References, comprehensions and unification.

use super::{
    Compiler, Emitted, STORED, Stop, TRACE,
    body::{Body, Wanted, is_variable, is_wildcard},
    order::arrange,
    quoted,
    rules::literal_key,
};
use crate::rego::{
    builtins,
    syntax::{Function, Shape, Span, Term, fixed_start},
};

/// The builtins that take any operands, as long as no number has a spelling of its own.
const INFALLIBLE: [&str; 18] = [
    "equal",
    "neq",
    "lt",
    "lte",
    "gt",
    "gte",
    "internal.member_2",
    "internal.member_3",
    "may_equal",
    "type_name",
    "is_null",
    "is_boolean",
    "is_number",
    "is_string",
    "is_array",
    "is_object",
    "is_set",
    "walk",
];

impl Compiler<'_> {
    /// Evaluates the references and comprehensions in `term`, and puts variables in their places.
    ///
    /// Unless `is_apart`, such a variable stands for code that runs where it is used.
    pub(super) fn lift_one(
        &mut self,
        body: &mut Body,
        term: &Term,
        is_apart: bool,
        at: &Span,
    ) -> Emitted<Term> {
        let code = match term {
            Term::Collection(shape, terms) => {
                let terms = terms.iter().map(|term| self.lift_one(body, term, is_apart, at));
                return Ok(Term::Collection(*shape, terms.collect::<Emitted<_>>()?));
            }
            Term::Ref(head, path) => self.reference(body, head, path, at)?,
            Term::Comprehension(shape, heads, statements) => {
                let mut inner = body.inner();
                let head = self.body(&mut inner, statements, &Vec::from_iter(heads), at)?;
                // Two values for one key conflict.
                self.risks += usize::from(*shape == Shape::Object);
                let text = self.text_of(inner, Wanted::EverySolution);
                match (shape, self.keeps_spellings) {
                    (Shape::Set, true) => self.helper("set_of", &[&format!("[{} | {text}]", head.concat())]),
                    (Shape::Object, true) => {
                        self.helper("entries_of", &[&format!("[[{}] | {text}]", head.join(", "))])
                    }
                    _ => enclosed(*shape, &format!("{} | {text}", head.join(": "))),
                }
            }
            _ => return Ok(term.clone()),
        };
        let (variable, code) = (self.name('$'), if is_apart { self.variable_for(body, code) } else { code });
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
        let risks = self.risks;
        let (mut code, rest) = match head {
            Term::Input(read) => (self.traced(Some(*read), "input".to_owned()), path),
            Term::Data => self.document(path, at)?,
            _ => (self.render(body, head)?, path),
        };
        // In the data files, OPA takes `1` and `"1"` for the same key.
        let is_stored = matches!(head, Term::Data) && code.starts_with(STORED);
        let may_fail = self.risks > risks;
        let is_inert = |key: &Term| matches!(key, Term::Value(_) | Term::Var(_)) || self.is_plain(key);
        let is_apart = body.is_negated() || may_fail || !rest.iter().all(is_inert);
        let keys =
            rest.iter().map(|key| self.lift_one(body, key, is_apart, at)).collect::<Emitted<Vec<_>>>()?;
        // A key that the rule is asked for is looked up, not searched for.
        keys.iter().for_each(|key| body.assume(key));
        if may_fail && let Some(part) = self.narrowed(body, path, &keys, at)? {
            code = part;
        }
        let mut keys = keys.into_iter().peekable();
        // OPA goes through a set as it was written, so it meets a value twice if two members have it.
        if let Some(members) = body.listing_of(head)
            && let Some(key) = keys.next_if(|key| !is_ready(body, key))
        {
            code = self.each(body, members);
            self.bind(body, &key, code.clone())?;
        }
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

    /// The code for as much of the rules at the start of `path` as `keys` need, if that is less than all.
    fn narrowed(
        &mut self,
        body: &mut Body,
        path: &[Term],
        keys: &[Term],
        at: &Span,
    ) -> Emitted<Option<String>> {
        let ((Some(node), taken), Some(first)) = (self.walk(path), keys.first()) else { return Ok(None) };
        let (fixed, known) =
            (fixed_start(&path[..taken]), keys.iter().take_while(|key| is_ready(body, key)).count());
        let (function, asked) = if node.rules.is_empty() {
            if known == 0 {
                let all = self.child_keys(&fixed, node);
                let each = self.each(body, all);
                self.bind(body, first, each)?;
            }
            (self.by_child(&fixed, node, &keys[1..], at)?, 1)
        } else if known > 0
            && self.may_narrow(&fixed, node)
            && (node.children.is_empty() || literal_key(first).is_none())
        {
            (self.by_keys(&fixed, node, known, at)?, known)
        } else {
            return Ok(None);
        };
        let arguments =
            keys[..asked].iter().map(|key| self.render(body, key)).collect::<Emitted<Vec<_>>>()?;
        Ok(Some(format!("{function}({})", arguments.join(", "))))
    }

    /// The code for a term that has been lifted.
    pub(super) fn render(&mut self, body: &Body, term: &Term) -> Emitted {
        match term {
            Term::Value(value) => Ok(self.constant(value)),
            Term::Var(name) => body.code_of(name).cloned().ok_or_else(|| Stop::Unbound(name.clone())),
            Term::Collection(shape, terms) => {
                let mut items =
                    terms.iter().map(|term| self.render(body, term)).collect::<Emitted<Vec<_>>>()?;
                if self.keeps_spellings && *shape != Shape::Array {
                    let maker = if *shape == Shape::Set { "set_of" } else { "object_of" };
                    return Ok(self.helper(maker, &[&enclosed(Shape::Array, &items.join(", "))]));
                }
                if *shape == Shape::Object {
                    items = items.chunks(2).map(|pair| pair.join(": ")).collect();
                }
                Ok(enclosed(*shape, &items.join(", ")))
            }
            _ => Err(Stop::Unbound("?".to_owned())),
        }
    }

    pub(super) fn unify(&mut self, body: &mut Body, left: &Term, right: &Term, at: &Span) -> Emitted<()> {
        let sides = self.lift_nested(body, [left, right], at)?;
        let mut pairs = vec![self.lift_sides(body, sides.each_ref(), at)?];
        while !pairs.is_empty() {
            let ready = pairs.iter().position(|pair| pair.iter().any(|side| is_ready(body, side)));
            let [left, right] = pairs
                .remove(ready.or_else(|| pairs.iter().position(|pair| parts(pair).is_some())).unwrap_or(0));
            match parts(&[left.clone(), right.clone()]) {
                Some(parts) if ready.is_none() => pairs.extend(parts),
                _ => {
                    let (pattern, value) = if is_ready(body, &left) { (right, left) } else { (left, right) };
                    let code = self.render(body, &value)?;
                    if let (Term::Var(name), Term::Collection(Shape::Set, mut members)) = (&pattern, value)
                        && !is_ready(body, &pattern)
                    {
                        arrange(Shape::Set, &mut members);
                        let listing = self.render(body, &Term::Collection(Shape::Array, members))?;
                        body.list(name, listing);
                    }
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
                for expected in body.expected_of(name) {
                    body.test("", &self.equal(&code, &expected));
                }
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
                let pattern = self.render(body, pattern)?;
                body.test("", &self.equal(&code, &pattern));
            }
        }
        Ok(())
    }

    fn variable_for(&mut self, body: &mut Body, code: String) -> String {
        if is_variable(&code) { code } else { self.assign(body, &code) }
    }

    pub(super) fn invocation(&mut self, function: &Function, arguments: &[String], at: &Span) -> Emitted {
        let listed = arguments.join(", ");
        Ok(match function {
            Function::Rule(..) => format!("{}({listed})", self.function_name(function, at)?),
            Function::Builtin(builtin, read) => {
                let code = if self.policy.replaced.builtins.contains(builtin.name) {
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
        self.risks += usize::from(self.keeps_spellings || !INFALLIBLE.contains(&builtin.name));
        match (builtin.name, &arguments[..]) {
            ("equal", [left, right]) if !self.keeps_spellings => format!("({left} == {right})"),
            ("neq", [left, right]) if !self.keeps_spellings => format!("({left} != {right})"),
            // regorus gives these two the same answer throughout an evaluation.
            ("time.now_ns", _) => "time.now_ns()".to_owned(),
            ("rand.intn", [name, _]) => {
                format!("rand.intn({name}, {})", self.helper(builtin.name, &arguments))
            }
            _ => self.helper(builtin.name, &arguments),
        }
    }

    fn traced(&mut self, read: Option<usize>, code: String) -> String {
        self.reads.extend(read);
        self.changing_reads += usize::from(!self.policy.survey.keys_of(read.into_iter()).is_stable());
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
        let is_same = |entry: &&[Term]| matches!((key, &entry[0]), (Term::Value(a), Term::Value(b)) if builtins::same(a, b));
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
