//! Puts the statements of a body in an order that binds each variable before it is used, and writes them.

use std::collections::{HashMap, HashSet};

use super::{Compiler, Emitted, STORED, Stop, expand::builtin_name, lookups};
use crate::rego::syntax::{Condition, Function, Span, Statement, Term, fixed_start};

/// A body that is being written.
#[derive(Default)]
pub(super) struct Body {
    /// Each variable that has a value, and the code for it.
    bound: Vec<(String, String)>,
    /// For each variable that was given a set with variables in it, the code for an array of its members.
    listings: HashMap<String, String>,
    /// The variables of the bodies around it, which it must not bind.
    outer: HashSet<String>,
    /// Those, and its own.
    visible: HashSet<String>,
    /// Variables of a rule's head, each with the variable that holds the key which is asked for.
    expected: Vec<(String, String)>,
    lines: Vec<Line>,
    /// The statements that have been written, in the order in which they run.
    steps: Vec<Statement>,
    /// The mark and the `with` clauses of the statement that is being written.
    mark: String,
    replacements: String,
    is_negated: bool,
    /// Where it loops over a `walk`.
    pub(super) walk: Option<Span>,
}

struct Line {
    code: String,
    /// The variable that was last given a value, by this line or one before it.
    latest: Option<String>,
    is_loop: bool,
}

/// What a body is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    EverySolution,
    OneSolution,
}

impl Body {
    pub(super) fn inner(&self) -> Self {
        Self {
            bound: self.bound.clone(),
            listings: self.listings.clone(),
            outer: self.visible.clone(),
            ..Self::default()
        }
    }

    pub(super) fn code_of(&self, variable: &str) -> Option<&String> {
        self.bound.iter().rev().find(|(name, _)| name == variable).map(|(_, code)| code)
    }

    pub(super) fn define(&mut self, variable: &str, code: String) {
        self.bound.push((variable.to_owned(), code));
    }

    pub(super) fn list(&mut self, variable: &str, members: String) {
        self.listings.insert(variable.to_owned(), members);
    }

    pub(super) fn listing_of(&self, term: &Term) -> Option<String> {
        if let Term::Var(variable) = term { self.listings.get(variable).cloned() } else { None }
    }

    pub(super) fn expect(&mut self, variable: &Term, key: &Term) {
        if let (Term::Var(variable), Term::Var(key)) = (variable, key) {
            self.expected.push((variable.clone(), key.clone()));
        }
    }

    /// The code for each value that `variable` must equal.
    pub(super) fn expected_of(&self, variable: &str) -> Vec<String> {
        let keys = self.expected.iter().filter(|(name, _)| name == variable);
        keys.filter_map(|(_, key)| self.code_of(key).cloned()).collect()
    }

    /// Gives a variable of the head, if it has no value yet, the key that is asked for.
    pub(super) fn assume(&mut self, term: &Term) {
        if let Term::Var(name) = term
            && let [expected] = &self.expected_of(name)[..]
            && self.code_of(name).is_none()
            && self.may_bind(name)
        {
            self.define(name, expected.clone());
        }
    }

    pub(super) fn steps(&self) -> &[Statement] {
        &self.steps
    }

    pub(super) fn has_loop(&self) -> bool {
        self.lines.iter().any(|line| line.is_loop)
    }

    pub(super) fn start_with(&mut self, code: String) {
        self.lines.insert(0, Line { code, latest: None, is_loop: false });
    }

    /// `test` is given the loop's variable.
    pub(super) fn after_each_loop(&mut self, mut test: impl FnMut(&str) -> String) {
        for line in std::mem::take(&mut self.lines) {
            let code = line.latest.as_deref().filter(|_| line.is_loop).map(&mut test);
            self.lines.push(line);
            code.into_iter().for_each(|code| self.end_with(code));
        }
    }

    pub(super) fn end_with(&mut self, code: String) {
        self.lines.push(Line { code, latest: self.latest().map(str::to_owned), is_loop: false });
    }

    pub(super) fn may_bind(&self, variable: &str) -> bool {
        !self.is_negated && !self.outer.contains(variable)
    }

    /// regorus runs a test as soon as its variables have values, so each is tied to the latest variable.
    pub(super) fn test(&mut self, negation: &str, code: &str) {
        let line = match self.latest().filter(|latest| !code.contains(latest)) {
            Some(latest) => format!("{negation}{{\"test\": {code}, \"after\": {latest}}}.test"),
            None => format!("{negation}{code}"),
        };
        self.push(&line, None, false);
    }

    /// A body around it may yet bind the variable; else nothing does.
    fn blocked_by(&self, variable: &str, at: &Span) -> Stop {
        if self.outer.contains(variable) {
            return Stop::Unbound(variable.to_owned());
        }
        let name = variable.split('#').next().unwrap_or_default();
        at.error(format!("`{name}` is unsafe: nothing gives it a value")).into()
    }

    pub(super) fn is_negated(&self) -> bool {
        self.is_negated
    }

    pub(super) fn latest(&self) -> Option<&str> {
        self.lines.last().and_then(|line| line.latest.as_deref())
    }

    /// Code that needs every variable so far. regorus runs a test that has it after all that were written before.
    pub(super) fn after_all(&self) -> String {
        let mut variables = Vec::from_iter(self.lines.iter().filter_map(|line| line.latest.as_deref()));
        variables.dedup();
        format!("[{}]", variables.join(", "))
    }

    fn push(&mut self, code: &str, assigned: Option<&str>, is_loop: bool) {
        let replacements = if is_loop { "" } else { &self.replacements };
        let (code, latest) = (format!("{}{code}{replacements}", self.mark), assigned.or(self.latest()));
        self.lines.push(Line { code, latest: latest.map(str::to_owned), is_loop });
    }
}

impl Compiler<'_> {
    /// Writes `statements` into `body`, and returns the code for the values of `results` after them.
    pub(super) fn body(
        &mut self,
        body: &mut Body,
        statements: &[Statement],
        results: &[&Term],
        at: &Span,
    ) -> Emitted<Vec<String>> {
        let mut statements = statements.to_vec();
        let results = Vec::from_iter(results.iter().map(|&result| match result {
            Term::Value(_) | Term::Var(_) => result.clone(),
            _ => {
                let variable = self.temporary();
                statements
                    .push(Statement::new(at.clone(), Condition::Unify(variable.clone(), result.clone())));
                variable
            }
        }));
        let mut steps = self.expand(&statements);
        body.visible.clone_from(&body.outer);
        body.visible.extend(body.bound.iter().map(|(name, _)| name.clone()));
        steps
            .iter()
            .flat_map(terms_of)
            .chain(&results)
            .for_each(|term| variables_in(term, &mut body.visible));

        while !steps.is_empty() {
            let (count, mut blocked) = (steps.len(), Vec::new());
            for step in std::mem::take(&mut steps) {
                let (bound, lines) = (body.bound.len(), body.lines.len());
                match self.step(body, &step) {
                    Err(Stop::Unbound(variable)) => {
                        body.bound.truncate(bound);
                        body.lines.truncate(lines);
                        blocked.push((variable, step.span.clone()));
                        steps.push(step);
                    }
                    other => other.map(|()| body.steps.push(step))?,
                }
            }
            if steps.len() == count {
                for (step, (variable, span)) in steps.iter().zip(&blocked) {
                    if terms_of(step).into_iter().any(has_comprehension)
                        && steps.iter().any(|step| defines(step, variable))
                        && !body.outer.contains(variable)
                        && !variable.starts_with('$')
                    {
                        return Err(span
                            .error(format!("`{variable}` is used in the comprehension that defines it"))
                            .into());
                    }
                }
                let outer = blocked.iter().find(|(variable, _)| body.outer.contains(variable));
                let named = blocked.iter().find(|(variable, _)| !variable.starts_with('$'));
                let (variable, span) = outer.or(named).unwrap_or(&blocked[0]);
                return Err(body.blocked_by(variable, span));
            }
        }
        body.replacements.clear();
        body.is_negated = false;
        let code = results.iter().map(|result| self.render(body, result)).collect::<Emitted<_>>();
        code.map_err(
            |stop| if let Stop::Unbound(variable) = stop { body.blocked_by(&variable, at) } else { stop },
        )
    }

    /// The statements of `body`. If one solution is wanted, its loops do nothing more once they have found it.
    pub(super) fn text_of(&mut self, mut body: Body, wanted: Wanted) -> String {
        if wanted == Wanted::OneSolution && body.has_loop() {
            let latch = self.name('l');
            body.after_each_loop(|item| self.helper("latch", &["\"is_open\"", &latch, item]));
            body.end_with(self.helper("latch", &["\"close\"", &latch, &body.after_all()]));
            body.start_with(format!("{latch} := {}", self.helper("latch", &["\"new\"", "0", "0"])));
        }
        let lines = Vec::from_iter(body.lines.into_iter().map(|line| line.code));
        if lines.is_empty() { "true".to_owned() } else { lines.join(";\n") }
    }

    pub(super) fn assign(&mut self, body: &mut Body, code: &str) -> String {
        // regorus would take `x := y` or `x := [y]` for a way to bind `y`, and put it after all else.
        let is_pattern = is_variable(code) || code.starts_with(['[', '{']) && code.ends_with([']', '}']);
        let (name, code) =
            (self.name('v'), if is_pattern { format!("[{code}][0]") } else { code.to_owned() });
        body.push(&format!("{name} := {code}"), Some(&name), false);
        name
    }

    /// A variable that takes each member of an array in turn.
    pub(super) fn each(&mut self, body: &mut Body, array: String) -> String {
        // regorus would keep a loop's replacements in force for the statements after it.
        let array = if body.replacements.is_empty() { array } else { self.assign(body, &array) };
        let name = self.name('v');
        body.push(&format!("some {name} in {array}"), Some(&name), true);
        name
    }

    fn step(&mut self, body: &mut Body, step: &Statement) -> Emitted<()> {
        (body.mark, body.is_negated) = (self.mark(&step.span), step.is_negated);
        body.replacements = self.replacements(body, step)?;
        let at = &step.span;
        match &step.condition {
            Condition::Test(Term::Value(regorus::Value::Bool(true))) if !step.is_negated => Ok(()),
            Condition::Test(Term::Call(function, arguments)) => {
                match (builtin_name(function), &arguments[..]) {
                    ("equal", [left, right]) => self.equality(body, left, right, at),
                    _ => self.call(body, function, arguments, at),
                }
            }
            Condition::Test(term) => {
                let is_apart =
                    matches!(term, Term::Collection(..)) && (body.is_negated || self.needs_order(&[term]));
                let term = self.lift_one(body, term, is_apart, at)?;
                let code = self.render(body, &term)?;
                body.test(negation(body), &code);
                Ok(())
            }
            Condition::Unify(left, right) if step.is_negated => self.equality(body, left, right, at),
            Condition::Unify(left, right) => self.unify(body, left, right, at),
            Condition::Every { key, value, domain, body: statements } => {
                let (domain, mut inner) = (self.render(body, domain)?, body.inner());
                let (is_keyed, item) = (!is_wildcard(key), self.name('v'));
                let items = self.helper(if is_keyed { "keys" } else { "values" }, &[&domain]);
                let items = self.assign(body, &items);
                let member = if is_keyed { self.helper("at", &[&domain, &item]) } else { item.clone() };
                for (variable, code) in [(key, item.clone()), (value, member)] {
                    if let Term::Var(variable) = variable {
                        inner.define(variable, code);
                    }
                }
                self.body(&mut inner, statements, &[], at)?;
                let text = self.text_of(inner, Wanted::OneSolution);
                body.push(&format!("every {item} in {items} {{ {text} }}"), None, false);
                Ok(())
            }
            Condition::Not(statements) => self.none(body, statements, at),
            _ => Err(at.error("this statement was not resolved").into()),
        }
    }

    /// Tests that `statements` have no solution. OPA looks for them all.
    fn none(&mut self, body: &mut Body, statements: &[Statement], at: &Span) -> Emitted<()> {
        let mut inner = body.inner();
        self.body(&mut inner, statements, &[], at)?;
        let text = self.text_of(inner, Wanted::EverySolution);
        body.test("", &format!("[true | {text}] == []"));
        Ok(())
    }

    fn equality(&mut self, body: &mut Body, left: &Term, right: &Term, at: &Span) -> Emitted<()> {
        let sides = self.lift_nested(body, [left, right], at)?;
        if body.is_negated && self.needs_order(&sides.each_ref()) {
            let [left, right] = sides;
            return self.none(body, &[Statement::new(at.clone(), Condition::Unify(left, right))], at);
        }
        let [left, right] = self.lift_sides(body, sides.each_ref(), at)?;
        let (left, right) = (self.render(body, &left)?, self.render(body, &right)?);
        body.test(negation(body), &self.equal(&left, &right));
        Ok(())
    }

    fn call(&mut self, body: &mut Body, function: &Term, arguments: &[Term], at: &Span) -> Emitted<()> {
        let Term::Function(function) = function else {
            return Err(at.error("this call was not resolved").into());
        };
        let mut arguments = self.lift_arguments(body, arguments, at)?;
        let result = arguments.split_off(function.arity()).pop();
        let arguments = arguments.iter().map(|term| self.render(body, term)).collect::<Emitted<Vec<_>>>()?;
        let mut code = self.invocation(function, &arguments, at)?;
        if matches!(function, Function::Builtin(builtin, _) if builtin.name == "walk") {
            match &result {
                Some(pair) if body.is_negated => {
                    let pair = self.render(body, pair)?;
                    body.test("not ", &self.helper("internal.member_2", &[&pair, &code]));
                    return Ok(());
                }
                Some(_) => (code, body.walk) = (self.each(body, code), Some(at.clone())),
                None => {}
            }
        }
        match result {
            Some(result) if body.is_negated => {
                let result = self.render(body, &result)?;
                body.test("not ", &self.equal(&code, &result));
            }
            Some(result) => self.bind(body, &result, code)?,
            None => body.test(negation(body), &code),
        }
        Ok(())
    }

    fn replacements(&mut self, body: &Body, step: &Statement) -> Emitted {
        let mut clauses = String::new();
        for (target, value) in &step.replacements {
            let refusal = |why| Stop::from(step.span.error(format!("`with` cannot replace {why}")));
            let target = match target {
                Term::Function(function) => self.function_name(function, &step.span)?,
                Term::Ref(head, path) if path.iter().all(|segment| segment.as_str().is_some()) => {
                    let fixed = fixed_start(path);
                    match (&**head, self.policy.root.find(&fixed)) {
                        (Term::Input(_), _) => lookups("input", &fixed),
                        (Term::Data, Some(node)) if !node.rules.is_empty() && node.children.is_empty() => {
                            format!("data.{}.{}", super::PACKAGE, self.rule(&fixed, node, &step.span)?)
                        }
                        (Term::Data, _) if !self.reaches_rules(path) => lookups(STORED, &fixed),
                        (Term::Data, _) => {
                            return Err(refusal("a package or a part of a rule on the embedded engine"));
                        }
                        _ => return Err(refusal("a variable")),
                    }
                }
                _ => return Err(refusal("this")),
            };
            let value = match value {
                Term::Function(function) => self.function_name(function, &step.span)?,
                value => self.render(body, value)?,
            };
            (self.risks, self.has_replacements) = (self.risks + 1, true);
            clauses += &format!(" with {target} as {value}");
        }
        Ok(clauses)
    }
}

/// Whether the code is one of the variables that we have named.
pub(super) fn is_variable(code: &str) -> bool {
    code.starts_with(['v', 'a']) && code[1..].bytes().all(|byte| byte.is_ascii_digit())
}

fn negation(body: &Body) -> &'static str {
    if body.is_negated { "not " } else { "" }
}

pub(super) fn is_wildcard(term: &Term) -> bool {
    matches!(term, Term::Var(name) if name.starts_with("_#"))
}

/// The terms of a statement, without the bodies inside it.
pub(super) fn terms_of(statement: &Statement) -> Vec<&Term> {
    let own = match &statement.condition {
        Condition::Test(term) | Condition::Every { domain: term, .. } => vec![term],
        Condition::Unify(left, right) => vec![left, right],
        _ => Vec::new(),
    };
    own.into_iter().chain(statement.replacements.iter().map(|(_, value)| value)).collect()
}

pub(super) fn variables_in(term: &Term, found: &mut HashSet<String>) {
    match term {
        Term::Var(name) => drop(found.insert(name.clone())),
        Term::Ref(head, terms) | Term::Call(head, terms) => {
            terms.iter().chain([&**head]).for_each(|term| variables_in(term, found));
        }
        Term::Collection(_, terms) => terms.iter().for_each(|term| variables_in(term, found)),
        _ => {}
    }
}

/// Whether an expanded statement has the form that gives `variable` a value.
fn defines(step: &Statement, variable: &str) -> bool {
    let defined = match &step.condition {
        Condition::Unify(left, _) => Some(left),
        Condition::Test(Term::Call(function, terms)) => match &**function {
            Term::Function(function) => terms.get(function.arity()),
            _ => None,
        },
        _ => None,
    };
    matches!(defined, Some(Term::Var(name)) if name == variable)
}

pub(super) fn has_comprehension(term: &Term) -> bool {
    match term {
        Term::Ref(head, terms) | Term::Call(head, terms) => {
            has_comprehension(head) || terms.iter().any(has_comprehension)
        }
        Term::Collection(_, terms) => terms.iter().any(has_comprehension),
        _ => matches!(term, Term::Comprehension(..)),
    }
}
