//! Refuses two slips that would keep a rule from ever holding, as OPA's check of types does: a key that
//! an object in the policy does not have, and an equality of two values of different kinds.

use std::collections::{BTreeMap, HashMap};

use regorus::Value;

use super::{expand::builtin_name, rules::Done};
use crate::rego::{
    builtins::{Kind, kind},
    policy::Policy,
    syntax::{Clause, Condition, Function, Rule, Shape, Span, Statement, Term, fixed_start},
};

/// Bounds the work on a type that is made of others. A larger one counts as unknown.
const MAX_SIZE: usize = 4096;

/// The forms that a value may have. It is empty if nothing is known.
type Type = Vec<Form>;

#[derive(Clone)]
enum Form {
    Of(Kind),
    /// An object with just these keys.
    Record(BTreeMap<String, Type>),
}

struct Checker<'a> {
    policy: &'a Policy,
    rules: HashMap<&'a [String], Type>,
}

/// The variables that have been met.
type Scope = HashMap<String, Type>;

/// No rule of `policy` may need itself.
pub(super) fn check(policy: &Policy) -> Done<()> {
    let mut checker = Checker { policy, rules: HashMap::new() };
    policy.rules.iter().try_for_each(|rule| checker.definition(rule).map(drop))
}

impl Checker<'_> {
    fn definition(&mut self, rule: &Rule) -> Done<Type> {
        rule.clauses.iter().map(|clause| self.clause(rule, clause)).collect::<Done<_>>().map(union)
    }

    fn clause(&mut self, rule: &Rule, clause: &Clause) -> Done<Type> {
        let mut scope = Scope::new();
        self.terms(&rule.parameters, &mut scope, &clause.span)?;
        self.body(&clause.body, &mut scope, false)?;
        self.terms(&rule.keys, &mut scope, &clause.span)?;
        self.term(&clause.value, &mut scope, &clause.span)
    }

    /// The type of the rule that `path` leads to or through, and how many segments lead to it.
    fn rule(&mut self, path: &[String]) -> Done<(Type, usize)> {
        let policy = self.policy;
        let found =
            (1..=path.len()).find_map(|end| policy.root.find(&path[..end]).filter(|it| !it.rules.is_empty()));
        let Some(node) = found.filter(|node| !policy.is_partial(node)) else { return Ok((Type::new(), 0)) };
        let path = &policy.rules[node.rules[0]].path[..];
        if !self.rules.contains_key(path) {
            let types =
                node.rules.iter().map(|&index| self.definition(&policy.rules[index])).collect::<Done<_>>()?;
            self.rules.insert(path, union(types));
        }
        Ok((self.rules[path].clone(), path.len()))
    }

    /// In the body of an `every`, OPA checks the references but not the equalities, so new variables have no type.
    fn body(&mut self, body: &[Statement], scope: &mut Scope, is_of_every: bool) -> Done<()> {
        for Statement { span, condition, .. } in body {
            match condition {
                Condition::Unify(Term::Var(name), value)
                    if name.contains('#') && !scope.contains_key(name) =>
                {
                    let value = self.term(value, scope, span)?;
                    scope.insert(name.clone(), if is_of_every { Type::new() } else { value });
                }
                Condition::Unify(left, right) if is_of_every => {
                    drop(self.terms([left, right], scope, span)?)
                }
                Condition::Unify(left, right) => self.equality([left, right], scope, span)?,
                Condition::Test(Term::Call(function, sides))
                    if builtin_name(function) == "equal" && sides.len() == 2 && !is_of_every =>
                {
                    self.equality([&sides[0], &sides[1]], scope, span)?;
                }
                Condition::Test(term) => drop(self.term(term, scope, span)?),
                Condition::Every { key, value, domain, body } => {
                    self.terms([domain, key, value], scope, span)?;
                    self.body(body, &mut scope.clone(), true)?;
                }
                // OPA does not check the body of a `not`.
                _ => {}
            }
        }
        Ok(())
    }

    fn equality(&mut self, sides: [&Term; 2], scope: &mut Scope, at: &Span) -> Done<()> {
        let (left, right) = (self.term(sides[0], scope, at)?, self.term(sides[1], scope, at)?);
        let may_meet = left.iter().any(|a| right.iter().any(|b| a.kind() == b.kind()));
        match left.first().zip(right.first()).filter(|_| !may_meet) {
            Some((a, b)) => Err(at.error(format!("{} can never equal {}", a.name(), b.name()))),
            None => Ok(()),
        }
    }

    fn terms<'t>(
        &mut self,
        terms: impl IntoIterator<Item = &'t Term>,
        scope: &mut Scope,
        at: &Span,
    ) -> Done<Vec<Type>> {
        terms.into_iter().map(|term| self.term(term, scope, at)).collect()
    }

    fn term(&mut self, term: &Term, scope: &mut Scope, at: &Span) -> Done<Type> {
        Ok(match term {
            Term::Value(value) => vec![Form::of(value)],
            Term::Var(name) => scope.entry(name.clone()).or_default().clone(),
            Term::Ref(head, path) => {
                self.terms(path, scope, at)?;
                let (start, taken) = match **head {
                    Term::Data => self.rule(&fixed_start(path))?,
                    _ => (self.term(head, scope, at)?, 0),
                };
                path[taken..].iter().try_fold(start, |within, key| member(within, key, at))?
            }
            Term::Call(function, arguments) => {
                self.terms(arguments, scope, at)?;
                match &**function {
                    Term::Function(Function::Builtin(builtin, _)) => {
                        Vec::from_iter(builtin.result().map(Form::Of))
                    }
                    Term::Function(Function::Rule(path, _)) => self.rule(path)?.0,
                    _ => Type::new(),
                }
            }
            Term::Collection(shape, terms) => {
                let values = self.terms(terms, scope, at)?.into_iter().skip(1).step_by(2);
                let fields = terms
                    .iter()
                    .step_by(2)
                    .zip(values)
                    .map(|(key, value)| Some((key.as_str()?.to_owned(), value)));
                let record = fields.collect::<Option<_>>().filter(|_| *shape == Shape::Object);
                union(vec![vec![record.map_or(Form::shaped(*shape), Form::Record)]])
            }
            Term::Comprehension(shape, heads, body) => {
                let mut scope = scope.clone();
                self.body(body, &mut scope, false)?;
                self.terms(heads, &mut scope, at).map(|_| vec![Form::shaped(*shape)])?
            }
            _ => Type::new(),
        })
    }
}

fn member(within: Type, key: &Term, at: &Span) -> Done<Type> {
    let Some(key) = key.as_str().filter(|_| !within.is_empty()) else { return Ok(Type::new()) };
    let found = Vec::from_iter(within.into_iter().filter_map(|form| match form {
        Form::Record(mut fields) => fields.remove(key),
        Form::Of(kind) => (kind >= Kind::Array).then(Type::new),
    }));
    if found.is_empty() {
        return Err(at.error(format!("the key `{key}` is looked up in a value that never has it")));
    }
    Ok(union(found))
}

fn union(types: Vec<Type>) -> Type {
    let is_known = types.iter().all(|it| !it.is_empty()) && types.iter().map(size).sum::<usize>() <= MAX_SIZE;
    if is_known { types.concat() } else { Type::new() }
}

fn size(forms: &Type) -> usize {
    let inside = |form: &Form| {
        if let Form::Record(fields) = form { fields.values().map(|it| 1 + size(it)).sum() } else { 0 }
    };
    forms.iter().map(|form| 1 + inside(form)).sum()
}

impl Form {
    fn of(value: &Value) -> Self {
        let field =
            |(key, value): (&Value, &Value)| Some((key.as_string().ok()?.to_string(), vec![Self::of(value)]));
        // OPA lets an empty object have any key.
        let fields = value.as_object().ok().filter(|fields| !fields.is_empty());
        fields
            .and_then(|fields| fields.iter().map(field).collect())
            .map_or(Self::Of(kind(value)), Self::Record)
    }

    fn shaped(shape: Shape) -> Self {
        Self::Of(match shape {
            Shape::Array => Kind::Array,
            Shape::Set => Kind::Set,
            Shape::Object => Kind::Object,
        })
    }

    fn kind(&self) -> Kind {
        if let Self::Of(kind) = self { *kind } else { Kind::Object }
    }

    fn name(&self) -> &'static str {
        ["null", "a boolean", "a number", "a string", "an array", "an object", "a set"][self.kind() as usize]
    }
}
