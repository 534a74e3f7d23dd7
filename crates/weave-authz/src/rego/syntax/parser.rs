//! Modules, rules and statements.

use std::sync::Arc;

use regorus::Value;

use super::{
    Clause, Condition, File, Module, Rule, Shape, Statement, Term, fixed_start,
    scanner::{NEWER_KEYWORDS, Parsed, Scanner},
};
use crate::PolicyError;

const MAX_FILE_MIB: usize = 1;
/// Bounds the recursion of everything that walks the syntax.
const MAX_DEPTH: usize = 96;
/// Bounds how often text is read again in another way.
const STEPS_FOR_EACH_BYTE: usize = 64;

pub(super) struct Parser<'a> {
    pub(super) scanner: Scanner<'a>,
    is_v0: bool,
    has_not_bodies: bool,
    pub(super) depth: usize,
    steps_left: usize,
}

pub(in crate::rego) fn parse(file: File, is_v0: bool) -> Result<Module, PolicyError> {
    if file.text.len() > MAX_FILE_MIB << 20 {
        return Err(PolicyError::Invalid(format!("{} is over {MAX_FILE_MIB} MiB", file.name)));
    }
    let (steps_left, file) = (file.text.len() * STEPS_FOR_EACH_BYTE, Arc::new(file));
    let mut parser =
        Parser { scanner: Scanner::new(&file), is_v0, has_not_bodies: false, depth: 0, steps_left };
    if !is_v0 {
        parser.scanner.newer_keywords.extend(NEWER_KEYWORDS);
    }
    parser.module().map_err(|error| parser.scanner.report(&error))
}

impl Parser<'_> {
    /// Goes back to where it was if `read` fails.
    pub(super) fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let (at, depth) = (self.scanner.at, self.depth);
        read(self).inspect_err(|_| (self.scanner.at, self.depth) = (at, depth))
    }

    pub(super) fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.depth > MAX_DEPTH || self.steps_left == 0 {
            return Err(self.scanner.error("the expression is nested too deeply"));
        }
        Ok(())
    }

    fn module(&mut self) -> Parsed<Module> {
        if !self.scanner.take_keyword("package") {
            return Err(self.scanner.error("expected `package`"));
        }
        let (start, package) = (self.scanner.next_start(), self.fixed_path()?);
        let mut module = Module {
            span: self.scanner.span_from(start),
            package,
            imports: Vec::new(),
            rules: Vec::new(),
            is_v0: false,
        };
        while !self.scanner.ahead().is_empty() {
            if self.scanner.take_keyword("import") {
                self.import(&mut module)?;
            } else if !self.scanner.take(";") {
                self.rule(&mut module)?;
            }
        }
        Ok(Module { is_v0: self.is_v0, ..module })
    }

    fn path(&mut self) -> Parsed<Vec<Term>> {
        let mut path = vec![Term::string(self.scanner.name()?)];
        while let Some(segment) = self.segment()? {
            path.push(segment);
        }
        Ok(path)
    }

    fn fixed_path(&mut self) -> Parsed<Vec<String>> {
        let (error, path) = (self.scanner.error("expected a path of names"), self.path()?);
        Some(fixed_start(&path)).filter(|fixed| fixed.len() == path.len()).ok_or(error)
    }

    fn import(&mut self, module: &mut Module) -> Parsed<()> {
        let (unknown, path) = (self.scanner.error("this cannot be imported"), self.fixed_path()?);
        let mut keywords = NEWER_KEYWORDS.to_vec();
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["input" | "data", ..] => {
                let name = if self.scanner.take_keyword("as") {
                    self.scanner.name()?
                } else {
                    &path[path.len() - 1]
                };
                module.imports.push((name.to_owned(), path));
                return Ok(());
            }
            ["rego", "v1"] => self.is_v0 = false,
            ["future", "keywords"] => {}
            ["future", "keywords", "not"] => (self.has_not_bodies, keywords) = (true, Vec::new()),
            ["future", "keywords", word] if keywords.contains(&word) => {
                keywords.retain(|&keyword| keyword == word || (word, keyword) == ("every", "in"));
            }
            _ => return Err(unknown),
        }
        self.scanner.newer_keywords.extend(keywords);
        Ok(())
    }

    fn rule(&mut self, module: &mut Module) -> Parsed<()> {
        let start = self.scanner.next_start();
        let mut old_syntax = self.scanner.error("`if` or `contains` is required");
        old_syntax.is_old_syntax = true;
        let is_default = self.scanner.take_keyword("default");
        let mut path = self.path()?;
        let is_function = self.scanner.take_adjacent('(');
        let parameters = if is_function { self.list(")")? } else { Vec::new() };
        let mut is_member = !is_function && self.scanner.take_keyword("contains");
        let mut value = if is_member { Some(self.expression()?) } else { self.assigned_value()? };

        let has_if = self.scanner.take_keyword("if");
        let has_body = has_if || self.scanner.ahead().starts_with('{');
        let is_old_member = !has_if && value.is_none() && !is_function && path.len() == 2;
        if !self.is_v0 && (is_old_member || has_body != has_if) {
            return Err(old_syntax);
        }
        if is_old_member {
            (is_member, value) = (true, path.pop());
        }
        if (!has_body && value.is_none() && !is_function && path.len() == 1) || (is_default && has_body) {
            return Err(self.scanner.error("expected a rule"));
        }

        let fixed = fixed_start(&path);
        let keys = path.split_off(fixed.len());
        if (is_function || is_default) && !keys.is_empty() {
            return Err(self.scanner.error("a function or a default needs a fixed name"));
        }
        let value = value.unwrap_or(Term::Value(true.into()));
        let body = if has_body { self.rule_body(has_if)? } else { Vec::new() };
        let mut clauses = vec![Clause { span: self.scanner.span_from(start), body, value: value.clone() }];
        while let Some(clause) = self.else_clause(!is_member && !is_default && keys.is_empty())? {
            clauses.push(clause);
        }
        let (span, path) = (self.scanner.span_from(start), [module.package.clone(), fixed].concat());
        let rule = Rule { span, path, keys, parameters, is_default, is_member, clauses };
        module.rules.push(rule.clone());

        // Each further body is a rule of its own, with the same head.
        while has_body && self.scanner.ahead().starts_with('{') {
            let (start, body) = (self.scanner.next_start(), self.block()?);
            let span = self.scanner.span_from(start);
            let clauses = vec![Clause { span: span.clone(), body, value: value.clone() }];
            module.rules.push(Rule { span, clauses, ..rule.clone() });
        }
        Ok(())
    }

    fn assigned_value(&mut self) -> Parsed<Option<Term>> {
        (self.scanner.take(":=") || self.scanner.take("=")).then(|| self.expression()).transpose()
    }

    fn else_clause(&mut self, is_allowed: bool) -> Parsed<Option<Clause>> {
        let (start, misplaced) =
            (self.scanner.next_start(), self.scanner.error("this rule cannot have an `else`"));
        if !self.scanner.take_keyword("else") {
            return Ok(None);
        }
        let (value, has_if) = (self.assigned_value()?, self.scanner.take_keyword("if"));
        let has_body = has_if || self.scanner.ahead().starts_with('{');
        if !is_allowed || (value.is_none() && !has_body) {
            return Err(misplaced);
        }
        let body = if has_body { self.rule_body(has_if)? } else { Vec::new() };
        let value = value.unwrap_or(Term::Value(true.into()));
        Ok(Some(Clause { span: self.scanner.span_from(start), body, value }))
    }

    /// After `if`, a brace may also open a term, as in `if {"a": 1} == x`.
    fn rule_body(&mut self, has_if: bool) -> Parsed<Vec<Statement>> {
        if !self.scanner.ahead().starts_with('{') {
            return Ok(vec![self.statement()?]);
        }
        let lone = self.attempt(|parser| {
            let statement = parser.statement()?;
            match &statement.condition {
                Condition::Test(Term::Collection(Shape::Set, _) | Term::Value(Value::Set(_))) => {}
                _ if has_if => return Ok(vec![statement]),
                _ => {}
            }
            Err(parser.scanner.error("expected a body"))
        });
        lone.or_else(|_| self.block())
    }

    fn block(&mut self) -> Parsed<Vec<Statement>> {
        self.scanner.expect("{", "expected `{`")?;
        self.body("}")
    }

    pub(super) fn body(&mut self, end: &str) -> Parsed<Vec<Statement>> {
        self.descend()?;
        let mut body = Vec::new();
        loop {
            body.push(self.statement()?);
            let is_separated = self.scanner.take(";") || self.scanner.is_at_new_line();
            if self.scanner.take(end) {
                self.depth -= 1;
                return Ok(body);
            }
            if !is_separated {
                return Err(self.scanner.error("expected `;`, a new line or the end of the body"));
            }
        }
    }

    pub(super) fn statement(&mut self) -> Parsed<Statement> {
        let start = self.scanner.next_start();
        let mut is_negated = self.scanner.take_keyword("not");
        let condition = if is_negated && self.has_not_bodies {
            is_negated = false;
            Condition::Not(if self.scanner.ahead().starts_with('{') {
                self.block()?
            } else {
                let condition = self.comparison()?;
                vec![Statement::new(self.scanner.span_from(start), condition)]
            })
        } else if !is_negated && self.scanner.take_keyword("some") {
            self.some()?
        } else if !is_negated && self.scanner.take_keyword("every") {
            let (key, value, domain) = self.iteration()?;
            Condition::Every { key, value, domain, body: self.block()? }
        } else {
            self.comparison()?
        };
        let mut replacements = Vec::new();
        while self.scanner.take_keyword("with") {
            let target = self.term()?;
            if !self.scanner.take_keyword("as") {
                return Err(self.scanner.error("expected `as`"));
            }
            replacements.push((target, self.expression()?));
        }
        Ok(Statement { span: self.scanner.span_from(start), is_negated, condition, replacements })
    }

    fn comparison(&mut self) -> Parsed<Condition> {
        let left = self.expression()?;
        Ok(if self.scanner.take(":=") {
            Condition::Assign(left, self.expression()?)
        } else if self.scanner.take("=") {
            Condition::Unify(left, self.expression()?)
        } else {
            Condition::Test(left)
        })
    }

    fn some(&mut self) -> Parsed<Condition> {
        let error = match self.attempt(Self::iteration) {
            Ok((key, value, collection)) => return Ok(Condition::SomeIn { key, value, collection }),
            Err(error) => error,
        };
        let mut names = vec![self.term()?];
        while self.scanner.take(",") {
            names.push(self.term()?);
        }
        if self.scanner.take_keyword("in") || !names.iter().all(|name| matches!(name, Term::Name(..))) {
            return Err(error);
        }
        Ok(Condition::Declare(names))
    }

    /// `KEY, VALUE in COLLECTION`. A key that is left out is `_`.
    fn iteration(&mut self) -> Parsed<(Term, Term, Term)> {
        let (mut key, mut value) = (self.wildcard(), self.term()?);
        if self.scanner.take(",") {
            key = std::mem::replace(&mut value, self.term()?);
        }
        if !self.scanner.take_keyword("in") {
            return Err(self.scanner.error("expected `in`"));
        }
        Ok((key, value, self.relation()?))
    }

    fn wildcard(&self) -> Term {
        Term::Name("_".to_owned(), self.scanner.span_from(self.scanner.at))
    }
}
