//! Works out what each name stands for: a variable, a place under `input` or `data`, or a function.

use std::collections::{BTreeSet, HashMap, HashSet};

use regorus::Value;

use super::{
    builtins::{Builtin, is_scalar},
    policy::{Node, Replaced},
    survey::{FLEETING, Survey},
    syntax::{Condition, Function, Module, Rule, Shape, Span, Statement, Term, fixed_start},
};
use crate::PolicyError;

type Resolved<T = ()> = Result<T, PolicyError>;

pub(super) struct Resolver<'a> {
    root: &'a Node,
    /// The module's rules and imports, each with its path from `input` or `data`.
    globals: HashMap<String, Vec<String>>,
    /// Whether the module may call the deprecated builtins.
    is_v0: bool,
    scopes: Vec<Scope>,
    variables: usize,
    survey: Survey,
    replaced: Replaced,
}

#[derive(Default)]
struct Scope {
    declared: HashMap<String, String>,
    /// The variables that were used without a declaration.
    used: HashSet<String>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(root: &'a Node) -> Self {
        Self {
            root,
            globals: HashMap::new(),
            is_v0: false,
            scopes: Vec::new(),
            variables: 0,
            survey: Survey::default(),
            replaced: Replaced::default(),
        }
    }

    pub(super) fn finish(self) -> (Survey, Replaced) {
        (self.survey, self.replaced)
    }

    pub(super) fn module(
        &mut self,
        mut module: Module,
        rule_names: &BTreeSet<String>,
    ) -> Resolved<Vec<Rule>> {
        let package = [&["data".to_owned()], &module.package[..]].concat();
        let rules =
            rule_names.iter().map(|name| (name.clone(), [&package, std::slice::from_ref(name)].concat()));
        self.globals = rules.chain(roots()).chain(module.imports).collect();
        self.is_v0 = module.is_v0;
        for rule in &mut module.rules {
            self.scoped(|this| {
                this.declare_all(&mut rule.parameters, &rule.span)?;
                rule.clauses.iter_mut().try_for_each(|clause| {
                    this.scoped(|this| {
                        let is_key_moved =
                            |key: &Term| matches!(key, Term::Value(value) if !is_scalar(value));
                        let moves_key = rule.keys.iter().any(is_key_moved);
                        let heads = rule.keys.iter_mut().chain([&mut clause.value]);
                        this.clause(&mut clause.body, heads.collect(), moves_key, &clause.span)
                    })
                })
            })?;
        }
        Ok(module.rules)
    }

    fn scoped(&mut self, resolve: impl FnOnce(&mut Self) -> Resolved) -> Resolved {
        self.scopes.push(Scope::default());
        resolve(self)?;
        self.scopes.pop();
        Ok(())
    }

    /// A body, and the terms that it yields.
    ///
    /// OPA moves what it must work out of those terms into the body, as it does if `moves_key`. It takes a
    /// body of only `not true` for an empty one, and writes over it.
    fn clause(
        &mut self,
        body: &mut [Statement],
        mut heads: Vec<&mut Term>,
        moves_key: bool,
        span: &Span,
    ) -> Resolved {
        let (is_alone, mut others) =
            (body.len() == 1, (0..body.len()).filter(|&at| !self.is_print(&body[at])));
        let only = others.next().filter(|_| others.next().is_none());
        self.body(body)?;
        self.terms(heads.iter_mut().map(|head| &mut **head), span)?;
        let is_never = |statement: &&mut Statement| {
            statement.is_negated
                && matches!(statement.condition, Condition::Test(Term::Value(Value::Bool(true))))
        };
        match only.map(|at| &mut body[at]).filter(is_never) {
            Some(never) if moves_key || heads.iter().any(|head| needs_work(head)) => {
                if !is_alone {
                    let cause = "OPA's answer for `not true` beside `print` depends on its log level";
                    return Err(never.span.error(format!("{cause}; write `false`")));
                }
                *never = Statement::new(never.span.clone(), never.condition.clone());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn is_print(&self, statement: &Statement) -> bool {
        let Condition::Test(Term::Call(function, _)) = &statement.condition else { return false };
        matches!(&**function, Term::Name(name, _) if name == "print" && !self.globals.contains_key(name))
    }

    /// In a template that is a key of a reference, OPA knows no rule or import. Such a name is a variable.
    fn key(&mut self, key: &mut Term, span: &Span) -> Resolved {
        let is_template = |function: &Term| matches!(function, Term::Function(Function::Builtin(builtin, _)) if builtin.name == "internal.template_string");
        if !matches!(key, Term::Call(function, _) if is_template(function)) {
            return self.term(key, span);
        }
        let globals = std::mem::replace(&mut self.globals, roots().collect());
        let resolved = self.term(key, span);
        self.globals = globals;
        resolved
    }

    fn body(&mut self, body: &mut [Statement]) -> Resolved {
        body.iter_mut().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &mut Statement) -> Resolved {
        let (span, is_print) = (&statement.span, self.is_print(statement));
        for (target, value) in &mut statement.replacements {
            self.replacement(target, value, span)?;
        }
        let holds = || Condition::Test(Term::Value(true.into()));
        statement.condition = match std::mem::replace(&mut statement.condition, holds()) {
            // What `print` shows is never worked out, so that it cannot change a decision.
            Condition::Test(Term::Call(_, mut arguments)) if is_print => {
                self.terms(&mut arguments, span)?;
                holds()
            }
            Condition::Test(Term::Call(function, mut arguments)) => {
                self.terms(&mut arguments, span)?;
                let function = self.callee(&function, span)?;
                // One more argument is the function's result.
                let result = if arguments.len() == function.arity() + 1 { arguments.pop() } else { None };
                match (call(check_arity(function, &arguments, span)?, arguments), result) {
                    (Term::Call(function, arguments), Some(result)) => {
                        Condition::Test(Term::Call(function, [arguments, vec![result]].concat()))
                    }
                    (rule, Some(result)) => Condition::Unify(result, rule),
                    (term, None) => Condition::Test(term),
                }
            }
            Condition::Test(mut term) => self.term(&mut term, span).map(|()| Condition::Test(term))?,
            Condition::Unify(mut left, mut right) => {
                self.terms([&mut left, &mut right], span)?;
                Condition::Unify(left, right)
            }
            Condition::Assign(..) if statement.is_negated => return Err(span.error("`not` cannot assign")),
            Condition::Assign(mut pattern, mut value) => {
                if !is_assignable(&pattern) {
                    return Err(span.error("only variables can be assigned to"));
                }
                self.term(&mut value, span)?;
                self.declare_all([&mut pattern], span)?;
                Condition::Unify(pattern, value)
            }
            Condition::Declare(mut names) => self.declare_all(&mut names, span).map(|()| holds())?,
            Condition::SomeIn { mut key, mut value, mut collection } => {
                self.term(&mut collection, span)?;
                self.declare_all([&mut key, &mut value], span)?;
                Condition::Unify(value, collection.extended([key]))
            }
            Condition::Every { mut key, mut value, mut domain, mut body } => {
                if !matches!((&key, &value), (Term::Name(..), Term::Name(..))) {
                    return Err(span.error("`every` takes only variables"));
                }
                self.term(&mut domain, span)?;
                self.scoped(|this| {
                    this.declare_all([&mut key, &mut value], span).and_then(|()| this.body(&mut body))
                })?;
                Condition::Every { key, value, domain, body }
            }
            Condition::Not(mut body) => {
                self.scoped(|this| this.body(&mut body)).map(|()| Condition::Not(body))?
            }
        };
        Ok(())
    }

    fn replacement(&mut self, target: &mut Term, value: &mut Term, span: &Span) -> Resolved {
        let Some(function) = self.function(target) else {
            // The target is written to, so it is no read.
            let survey = std::mem::take(&mut self.survey);
            self.term(target, span)?;
            self.survey = survey;
            if let Term::Ref(head, path) = target
                && matches!(**head, Term::Data)
            {
                self.replaced.paths.insert(fixed_start(path));
            }
            return self.term(value, span);
        };
        let stand_in = self.function(value);
        if stand_in.as_ref().is_some_and(|stand_in| stand_in.arity() != function.arity()) {
            return Err(span.error("a function can be replaced only by one with as many parameters"));
        }
        for function in stand_in.iter().chain([&function]) {
            if let Function::Builtin(builtin, _) = function {
                self.replaced.builtins.insert(builtin.name);
            }
        }
        *target = Term::Function(function);
        match stand_in {
            Some(_) => *value = Term::Function(self.callee(value, span)?),
            None => self.term(value, span)?,
        }
        Ok(())
    }

    /// Makes a new variable of each name that the patterns bind, and resolves them.
    fn declare_all<'t>(&mut self, patterns: impl IntoIterator<Item = &'t mut Term>, span: &Span) -> Resolved {
        let patterns = Vec::from_iter(patterns);
        let mut names = Vec::new();
        patterns.iter().for_each(|pattern| names_in(pattern, &mut names));
        let is_taken = |name: &String| {
            self.scopes
                .last()
                .is_some_and(|scope| scope.declared.contains_key(name) || scope.used.contains(name))
        };
        if let Some(name) = names.iter().find(|name| is_taken(name)) {
            return Err(span.error(format!("`{name}` is already declared or used above")));
        }
        names.into_iter().for_each(|name| self.declare(name));
        self.terms(patterns, span)
    }

    fn declare(&mut self, name: String) {
        let fresh = self.fresh(&name);
        if let Some(scope) = self.scopes.last_mut().filter(|_| name != "_") {
            scope.declared.insert(name, fresh);
        }
    }

    fn fresh(&mut self, name: &str) -> String {
        self.variables += 1;
        format!("{name}#{}", self.variables)
    }

    fn terms<'t>(&mut self, terms: impl IntoIterator<Item = &'t mut Term>, span: &Span) -> Resolved {
        terms.into_iter().try_for_each(|term| self.term(term, span))
    }

    fn term(&mut self, term: &mut Term, span: &Span) -> Resolved {
        match term {
            Term::Value(value) => self.note_strings(value),
            Term::Name(name, at) => *term = self.name(name, at, Vec::new()),
            Term::Ref(head, path) => {
                path.iter_mut().try_for_each(|key| self.key(key, span))?;
                let path = std::mem::take(path);
                *term = match &mut **head {
                    Term::Name(name, at) => self.name(name, at, path),
                    head => self.term(head, span).map(|()| head.clone().extended(path))?,
                };
            }
            Term::Call(function, arguments) => {
                self.terms(&mut *arguments, span)?;
                let function = check_arity(self.callee(function, span)?, arguments, span)?;
                *term = call(function, std::mem::take(arguments));
            }
            Term::Collection(_, terms) => self.terms(terms, span)?,
            Term::Comprehension(_, heads, body) => {
                self.scoped(|this| this.clause(body, heads.iter_mut().collect(), false, span))?;
            }
            Term::Var(_) | Term::Input(_) | Term::Data | Term::Function(_) => {}
        }
        Ok(())
    }

    fn note_strings(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.survey.note_string(text),
            Value::Array(items) => items.iter().for_each(|item| self.note_strings(item)),
            Value::Set(items) => items.iter().for_each(|item| self.note_strings(item)),
            Value::Object(entries) => {
                entries.iter().flat_map(|(key, value)| [key, value]).for_each(|item| self.note_strings(item));
            }
            _ => {}
        }
    }

    fn local(&self, name: &str) -> Option<&String> {
        self.scopes.iter().rev().find_map(|scope| scope.declared.get(name))
    }

    fn name(&mut self, name: &str, at: &Span, path: Vec<Term>) -> Term {
        let variable = match (self.local(name), self.globals.get(name)) {
            _ if name == "_" => self.fresh(name),
            (Some(variable), _) => variable.clone(),
            (None, Some(global)) => {
                let path =
                    Vec::from_iter(global[1..].iter().map(|segment| Term::string(segment)).chain(path));
                let head = match &*global[0] {
                    "data" => Term::Data,
                    root => Term::Input(
                        self.survey.add(at.clone(), [vec![root.to_owned()], fixed_start(&path)].concat()),
                    ),
                };
                return head.extended(path);
            }
            (None, None) => {
                if let Some(scope) = self.scopes.last_mut() {
                    scope.used.insert(name.to_owned());
                }
                name.to_owned()
            }
        };
        if path.is_empty() { Term::Var(variable) } else { Term::Var(variable).extended(path) }
    }

    /// The function that a term names, if it has parameters or is a builtin.
    fn function(&self, term: &Term) -> Option<Function> {
        let (name, _) = written_name(term).filter(|(name, _)| self.local(&name[0]).is_none())?;
        match self.rule_function(&name) {
            Some(function) => Some(function).filter(|function| function.arity() > 0),
            None => Builtin::named(&name.join(".")).map(|builtin| Function::Builtin(builtin, None)),
        }
    }

    fn rule_function(&self, name: &[String]) -> Option<Function> {
        let global = self.globals.get(&name[0]).filter(|global| global[0] == "data")?;
        let path = [&global[1..], &name[1..]].concat();
        let node = self.root.find(&path).filter(|node| !node.rules.is_empty())?;
        Some(Function::Rule(path, node.arity))
    }

    fn callee(&mut self, term: &Term, span: &Span) -> Resolved<Function> {
        if let Term::Function(function) = term {
            return Ok(function.clone());
        }
        let (name, at) = written_name(term).ok_or_else(|| span.error("only a function can be called"))?;
        let joined = name.join(".");
        let builtin = Builtin::named(&joined).or_else(|| Builtin::deprecated(&joined).filter(|_| self.is_v0));
        match (self.rule_function(&name), builtin) {
            (Some(function), builtin) if function.arity() > 0 || builtin.is_none() => Ok(function),
            (_, Some(builtin)) => {
                let read = FLEETING.contains(&builtin.name).then(|| self.survey.add(at.clone(), name));
                Ok(Function::Builtin(builtin, read))
            }
            _ => Err(PolicyError::UnknownFunction {
                name: joined,
                file: at.file.name.clone(),
                line: at.line(),
            }),
        }
    }
}

fn roots() -> impl Iterator<Item = (String, Vec<String>)> {
    ["input", "data"].into_iter().map(|root| (root.to_owned(), vec![root.to_owned()]))
}

/// Whether a term holds a reference, a call or a comprehension.
fn needs_work(term: &Term) -> bool {
    match term {
        Term::Value(_) | Term::Var(_) => false,
        Term::Collection(_, terms) => terms.iter().any(needs_work),
        _ => true,
    }
}

/// A function without parameters is a rule like any other.
fn call(function: Function, arguments: Vec<Term>) -> Term {
    match function {
        Function::Rule(path, 0) => Term::Data.extended(path.iter().map(|segment| Term::string(segment))),
        function => Term::Call(Box::new(Term::Function(function)), arguments),
    }
}

fn check_arity(function: Function, arguments: &[Term], span: &Span) -> Resolved<Function> {
    if arguments.len() == function.arity() {
        return Ok(function);
    }
    let name = match &function {
        Function::Builtin(builtin, _) => builtin.name.to_owned(),
        Function::Rule(path, _) => path.join("."),
    };
    Err(span.error(format!("`{name}` takes {} arguments", function.arity())))
}

fn written_name(term: &Term) -> Option<(Vec<String>, &Span)> {
    match term {
        Term::Name(name, at) => Some((vec![name.clone()], at)),
        Term::Ref(head, path) if path.iter().all(|segment| segment.as_str().is_some()) => {
            written_name(head).map(|(name, at)| ([name, fixed_start(path)].concat(), at))
        }
        _ => None,
    }
}

fn is_assignable(pattern: &Term) -> bool {
    matches!(pattern, Term::Name(..) | Term::Collection(Shape::Array | Shape::Object, _))
}

fn names_in(pattern: &Term, names: &mut Vec<String>) {
    match pattern {
        Term::Name(name, _) => names.push(name.clone()),
        Term::Collection(shape, terms) => shape.bindable(terms).for_each(|term| names_in(term, names)),
        _ => {}
    }
}
