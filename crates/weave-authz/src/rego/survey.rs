use std::{collections::BTreeSet, ops::Range};

use regorus::unstable::{BUILTINS, Expr, Literal, Module, Query, Ref, Rule, RuleHead, Source, Span};

use crate::{PolicyError, package::Package};

/// Present under some of regorus's features, which any crate in a build can turn on, but always undefined.
const STUBS: [&str; 1] = ["http.send"];
/// The builtins whose answer a second evaluation cannot have again.
pub(super) const FLEETING: [&str; 3] = ["time.now_ns", "rand.intn", "uuid.rfc4122"];

/// What can be learnt from a policy's syntax, without running it.
#[derive(Default)]
pub(super) struct Survey {
    packages: Vec<Package>,
    /// The fixed start of each rule's path under `data`.
    rules: Vec<Vec<String>>,
    input_keys: BTreeSet<String>,
    reads_whole_input: bool,
    reads_clock: bool,
    reads: Vec<Read>,
}

/// A place where a policy takes in something from outside: the word `input`, or a call of a builtin.
pub(super) struct Read {
    pub(super) span: Span,
    /// The fixed start of the reference, as in `input`, `arguments`; or the builtin's name.
    pub(super) path: Vec<String>,
}

impl Survey {
    /// Fails if any call names no function, which the engine would only notice on reaching it.
    pub(super) fn of(modules: &[Ref<Module>]) -> Result<Self, PolicyError> {
        let mut survey = Self::default();
        for module in modules {
            let package = Package(fixed_path(&module.package.refr));
            survey.rules.extend(
                module.policy.iter().map(|rule| [package.0.clone(), fixed_path(head(rule))].concat()),
            );
            if !survey.packages.contains(&package) {
                survey.packages.push(package);
            }
        }
        for module in modules {
            let mut pending: Vec<&Expr> = module.imports.iter().map(|import| &*import.refr).collect();
            module.policy.iter().for_each(|rule| push_rule(rule, &mut pending));
            while let Some(expr) = pending.pop() {
                survey.visit(module, expr, &mut pending)?;
            }
        }
        // A reference is visited before the shorter ones inside it, and the sort is stable.
        survey.reads.sort_by(|a, b| a.place().cmp(&b.place()));
        survey.reads.dedup_by(|later, first| later.place() == first.place());
        Ok(survey)
    }

    pub(super) fn reads(&self) -> &[Read] {
        &self.reads
    }

    /// The reads in a stretch of a file, each with its index among all.
    pub(super) fn reads_in(
        &self,
        source: &Source,
        range: Range<usize>,
    ) -> impl Iterator<Item = (usize, &Read)> {
        let position = |offset| self.reads.partition_point(|read| read.place() < (source.file(), offset));
        (position(range.start)..position(range.end)).map(|index| (index, &self.reads[index]))
    }

    pub(super) fn packages(&self) -> &[Package] {
        &self.packages
    }

    /// Whether any rule could give a value at, above or below `path`.
    pub(super) fn may_define(&self, path: &[&str]) -> bool {
        self.rules.iter().any(|rule| rule.iter().zip(path).all(|(defined, wanted)| defined == wanted))
    }

    /// Whether the policy could tell if `key` were left out of its input.
    pub(super) fn reads_input(&self, key: &str) -> bool {
        self.reads_whole_input || self.input_keys.contains(key)
    }

    /// Whether it gives the same answer to the same input, and reads nothing that differs with each message.
    pub(super) fn is_worth_remembering(&self) -> bool {
        let is_fleeting = |read: &Read| read.path.first().is_none_or(|first| first != "input");
        !self.reads.iter().any(is_fleeting)
            && !["timestamp", "communication", "arguments", "context"].iter().any(|key| self.reads_input(key))
    }

    /// Whether an answer may change by the mere passing of time.
    pub(super) fn reads_clock(&self) -> bool {
        self.reads_clock
    }

    fn visit<'a>(
        &mut self,
        module: &Module,
        expr: &'a Expr,
        pending: &mut Vec<&'a Expr>,
    ) -> Result<(), PolicyError> {
        self.reads.extend(Read::of(expr));
        match expr {
            Expr::Var { span, .. } => self.reads_whole_input |= span.text() == "input",
            Expr::String { span, .. } | Expr::RawString { span, .. } => {
                self.reads_clock |= span.text() == "timestamp"
            }
            Expr::Number { .. } | Expr::Bool { .. } | Expr::Null { .. } => {}
            Expr::RefDot { refr, field: (field, _), .. } => {
                self.reads_clock |= field.text() == "timestamp";
                match &**refr {
                    Expr::Var { span, .. } if span.text() == "input" => {
                        self.input_keys.insert(field.text().to_owned());
                    }
                    parent => pending.push(parent),
                }
            }
            Expr::Call { fcn, params, .. } => {
                self.check_call(module, fcn)?;
                pending.extend(params.iter().map(|param| &**param));
            }
            Expr::Array { items, .. } | Expr::Set { items, .. } => {
                pending.extend(items.iter().map(|item| &**item))
            }
            Expr::Object { fields, .. } => {
                pending.extend(fields.iter().flat_map(|(_, key, value)| [&**key, &**value]))
            }
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                pending.push(term);
                push_query(query, pending);
            }
            Expr::ObjectCompr { key, value, query, .. } => {
                pending.extend([&**key, &**value]);
                push_query(query, pending);
            }
            Expr::UnaryExpr { expr, .. } => pending.push(expr),
            Expr::RefBrack { refr: lhs, index: rhs, .. }
            | Expr::BinExpr { lhs, rhs, .. }
            | Expr::BoolExpr { lhs, rhs, .. }
            | Expr::ArithExpr { lhs, rhs, .. }
            | Expr::AssignExpr { lhs, rhs, .. } => pending.extend([&**lhs, &**rhs]),
            Expr::Membership { key, value, collection, .. } => {
                pending.extend(key.as_deref().into_iter().chain([&**value, &**collection]));
            }
            #[allow(
                unreachable_patterns,
                reason = "a feature of regorus that any crate can turn on adds syntax"
            )]
            other => return Err(PolicyError::Invalid(other.span().message("error", "not standard Rego"))),
        }
        Ok(())
    }

    fn check_call(&mut self, module: &Module, function: &Expr) -> Result<(), PolicyError> {
        let path = fixed_path(function);
        let name = path.join(".");
        self.reads_clock |= name == "time.now_ns";
        let is_builtin =
            name == "print" || (BUILTINS.contains_key(name.as_str()) && !STUBS.contains(&name.as_str()));
        if is_builtin || meanings(module, &path).iter().any(|meaning| self.rules.contains(meaning)) {
            return Ok(());
        }
        let span = function.span();
        Err(PolicyError::UnknownFunction { name, file: span.source.file().clone(), line: span.line })
    }
}

impl Read {
    fn of(expr: &Expr) -> Option<Self> {
        if let Expr::Call { span, fcn, .. } = expr {
            let path = fixed_path(fcn);
            return FLEETING.contains(&&*path.join(".")).then(|| Self { span: span.clone(), path });
        }
        let mut root = expr;
        while let Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } = root {
            root = refr;
        }
        match root {
            Expr::Var { span, .. } if span.text() == "input" => {
                Some(Self { span: span.clone(), path: fixed_path(expr) })
            }
            _ => None,
        }
    }

    fn place(&self) -> (&str, usize) {
        (self.span.source.file(), self.span.start as usize)
    }
}

/// The paths under `data` that a name could stand for: in its own package, in full, or through an import.
pub(super) fn meanings(module: &Module, name: &[String]) -> Vec<Vec<String>> {
    let imported = module.imports.iter().filter_map(|import| {
        let target = fixed_path(&import.refr);
        let alias = import.r#as.as_ref().map(|alias| alias.text()).or(target.last().map(String::as_str))?;
        let (first, rest) = name.split_first()?;
        (first == alias).then(|| [&target, rest].concat())
    });
    let absolute = imported.chain([name.to_vec()]).filter_map(|path| match path.split_first() {
        Some((root, rest)) if root == "data" => Some(rest.to_vec()),
        _ => None,
    });
    absolute.chain([[&fixed_path(&module.package.refr), name].concat()]).collect()
}

/// The segments of a reference, up to the first that is computed.
pub(super) fn fixed_path(mut reference: &Expr) -> Vec<String> {
    let mut reversed = Vec::new();
    loop {
        match reference {
            Expr::RefDot { refr, field: (field, _), .. } => {
                reversed.push(field.text().to_owned());
                reference = refr;
            }
            Expr::RefBrack { refr, index, .. } => {
                match &**index {
                    Expr::String { value: regorus::Value::String(text), .. } => {
                        reversed.push(text.to_string())
                    }
                    _ => reversed.clear(),
                }
                reference = refr;
            }
            root => {
                reversed.push(root.span().text().to_owned());
                reversed.reverse();
                return reversed;
            }
        }
    }
}

pub(super) fn head(rule: &Rule) -> &Expr {
    match rule {
        Rule::Default { refr, .. }
        | Rule::Spec {
            head: RuleHead::Compr { refr, .. } | RuleHead::Set { refr, .. } | RuleHead::Func { refr, .. },
            ..
        } => refr,
    }
}

fn push_rule<'a>(rule: &'a Rule, pending: &mut Vec<&'a Expr>) {
    pending.push(head(rule));
    match rule {
        Rule::Default { value, .. } => pending.push(value),
        Rule::Spec { head, bodies, .. } => {
            match head {
                RuleHead::Compr { assign, .. } => pending.extend(assign.iter().map(|assign| &*assign.value)),
                RuleHead::Set { key, .. } => pending.extend(key.as_deref()),
                RuleHead::Func { args, assign, .. } => {
                    pending.extend(args.iter().map(|arg| &**arg));
                    pending.extend(assign.iter().map(|assign| &*assign.value));
                }
            }
            for body in bodies {
                pending.extend(body.assign.iter().map(|assign| &*assign.value));
                push_query(&body.query, pending);
            }
        }
    }
}

fn push_query<'a>(query: &'a Query, pending: &mut Vec<&'a Expr>) {
    for statement in &query.stmts {
        pending.extend(statement.with_mods.iter().flat_map(|with| [&*with.refr, &*with.r#as]));
        match &statement.literal {
            Literal::SomeVars { .. } => {}
            Literal::SomeIn { key, value, collection, .. } => {
                pending.extend(key.as_deref().into_iter().chain([&**value, &**collection]));
            }
            Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => pending.push(expr),
            Literal::Every { domain, query, .. } => {
                pending.push(domain);
                push_query(query, pending);
            }
        }
    }
}
