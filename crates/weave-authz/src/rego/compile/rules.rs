//! Rules, functions, and the documents that are put together from them.

use regorus::Value;

use super::{
    Compiler, PACKAGE, STORED, Stop,
    body::{Body, Wanted},
    literal, lookups, quoted,
};
use crate::{
    PolicyError,
    rego::{
        policy::Node,
        syntax::{Clause, Condition, Function, Rule, Span, Statement, Term, fixed_start},
    },
};

/// regorus nests 64 evaluations at most, and each rule in a chain takes three or more.
const MAX_CHAIN: usize = 21;

type Done<T = String> = Result<T, PolicyError>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Rule(Vec<String>),
    /// A path above rules, and for each level below it the one key that is wanted, if it is known.
    Document(Vec<String>, Vec<Option<String>>),
    Builtin(&'static str),
}

#[derive(Clone)]
pub(super) struct Written {
    name: String,
    /// The longest chain of rules that starts with it.
    depth: usize,
}

impl<'a> Compiler<'a> {
    /// The path of a rule whose value is that of `path` under `data`, unless it can have none.
    pub(in crate::rego) fn entry(&mut self, path: &[String]) -> Done<Option<String>> {
        let at = &self.policy.start;
        let terms = Vec::from_iter(path.iter().map(|segment| Term::string(segment)));
        let is_stored =
            *path.iter().fold(&self.policy.data, |value, key| &value[key.as_str()]) != Value::Undefined;
        let is_function = self.policy.root.find(path).is_some_and(|node| node.arity > 0);
        if is_function || !(is_stored || self.reaches_rules(&terms)) {
            return Ok(None);
        }
        let name = match self.document(&terms, at)? {
            (name, []) if !name.starts_with(STORED) => name,
            (start, rest) => {
                let name = self.name('r');
                self.text += &format!("{name} := z if {{ z := {} }}\n", lookups(&start, &fixed_start(rest)));
                name
            }
        };
        Ok(Some(format!("data.{PACKAGE}.{name}")))
    }

    /// The path of a rule whose value is an array: of one value of `result` if `conditions` hold, else empty.
    pub(in crate::rego) fn probe(&mut self, conditions: &[Statement], result: &Term, at: &Span) -> Done {
        let mut body = Body::default();
        let result =
            self.body(&mut body, conditions, &[result], at, false).map_err(|stop| refusal(stop, at))?;
        let (name, text) = (self.name('r'), self.text_of(body, Wanted::OneSolution));
        self.text += &format!("{name} := [{} | {text}]\n", result.concat());
        Ok(format!("data.{PACKAGE}.{name}"))
    }

    /// Whether a path under `data` may lead to a rule, or through one.
    pub(super) fn reaches_rules(&self, path: &[Term]) -> bool {
        self.walk(path).0.is_some()
    }

    /// Follows the fixed start of a path until it meets a rule, and says how many segments that took.
    fn walk(&self, path: &[Term]) -> (Option<&'a Node>, usize) {
        let mut node = &self.policy.root;
        for (taken, segment) in path.iter().enumerate() {
            let Some(key) = segment.as_str().filter(|_| node.rules.is_empty()) else {
                return (Some(node), taken);
            };
            let Some(child) = node.children.get(key) else { return (None, 0) };
            node = child;
        }
        (Some(node), path.len())
    }

    /// The code for the start of a path under `data`, and the rest of that path.
    pub(super) fn document<'p>(&mut self, path: &'p [Term], at: &Span) -> Done<(String, &'p [Term])> {
        let (Some(node), taken) = self.walk(path) else { return Ok((STORED.to_owned(), path)) };
        let (fixed, rest) = (fixed_start(&path[..taken]), &path[taken..]);
        if node.arity > 0 {
            return Err(at.error(format!("the function `{}` is used without a call", fixed.join("."))));
        }
        let wanted = Vec::from_iter(rest.iter().map(|segment| segment.as_str().map(str::to_owned)));
        Ok((self.subtree(&fixed, node, &wanted, at)?, rest))
    }

    fn subtree(&mut self, path: &[String], node: &'a Node, wanted: &[Option<String>], at: &Span) -> Done {
        if !node.rules.is_empty() {
            return self.rule(path, node, at);
        }
        self.write_once(Key::Document(path.to_vec(), wanted.to_vec()), at, |this, name| {
            let found = |code: String| format!("[z | z := {code}]");
            let (stored, mut children) = (found(lookups(STORED, path)), Vec::new());
            let (only, below) = wanted.split_first().unwrap_or((&None, &[]));
            for (key, child) in &node.children {
                if child.arity == 0 && only.as_ref().is_none_or(|only| only == key) {
                    let code = this.subtree(&[path, std::slice::from_ref(key)].concat(), child, below, at)?;
                    children.push(format!("{}: {}", quoted(key), found(code)));
                }
            }
            let document = this.helper("document", &[&stored, &format!("{{{}}}", children.join(", "))]);
            Ok(format!("{name} := {document}\n"))
        })
    }

    pub(super) fn function_name(&mut self, function: &Function, at: &Span) -> Done {
        match function {
            Function::Rule(path, _) => match self.policy.root.find(path) {
                Some(node) => self.rule(path, node, at),
                None => Err(at.error("the function is not defined")),
            },
            // `with` can replace only a function of the policy, and only one with parameters.
            Function::Builtin(builtin, _) => self.write_once(Key::Builtin(builtin.name), at, |this, name| {
                let parameters = parameters(builtin.arity.max(1));
                let call = this.builtin_call(builtin, &parameters[..builtin.arity]);
                Ok(format!("{}{name}({}) := z if {{ z := {call} }}\n", this.mark(at), parameters.join(", ")))
            }),
        }
    }

    /// The name of the rule or function at `path`.
    pub(super) fn rule(&mut self, path: &[String], node: &'a Node, at: &Span) -> Done {
        let policy = self.policy;
        let rules = Vec::from_iter(node.rules.iter().map(|&index| &policy.rules[index]));
        self.write_once(Key::Rule(path.to_vec()), at, |this, name| {
            if !rules[0].keys.is_empty() {
                let parts = this.name('r');
                let text = this.parts(&parts, path, path.len(), node)?;
                let (mark, whole) = (this.mark(&rules[0].span), this.helper("assemble", &[&parts]));
                return Ok(format!("{text}{mark}{name} := {whole}\n"));
            }
            if !rules[0].is_member {
                return this.single_value(name, rules);
            }
            let member = |rule: &Rule| {
                let (results, text) = this.clause(rule, &rule.clauses[0], Wanted::EverySolution)?;
                Ok(format!("{}{name} contains {} if {{ {text} }}\n", this.mark(&rule.span), results.concat()))
            };
            rules.into_iter().map(member).collect()
        })
    }

    fn write_once(&mut self, key: Key, at: &Span, write: impl FnOnce(&mut Self, &str) -> Done) -> Done {
        let too_deep = || at.error(format!("the embedded engine follows no chain of over {MAX_CHAIN} rules"));
        let written = match self.written.get(&key) {
            Some(Some(written)) => written.clone(),
            Some(None) => return Err(at.error("the rule is recursive: it needs its own value")),
            None if self.depths.len() >= MAX_CHAIN => return Err(too_deep()),
            None => {
                self.written.insert(key.clone(), None);
                self.depths.push(0);
                let name = self.name('r');
                let text = write(self, &name)?;
                self.text += &text;
                let written = Written { name, depth: self.depths.pop().unwrap_or_default() + 1 };
                self.written.insert(key, Some(written.clone()));
                written
            }
        };
        if let Some(depth) = self.depths.last_mut() {
            *depth = written.depth.max(*depth);
        }
        if written.depth > MAX_CHAIN { Err(too_deep()) } else { Ok(written.name) }
    }

    fn single_value(&mut self, name: &str, rules: Vec<&'a Rule>) -> Done {
        let arguments = match rules[0].parameters.len() {
            0 => String::new(),
            arity => format!("({})", parameters(arity).join(", ")),
        };
        let (defaults, mut rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.is_default);
        let mut values = rules.iter().flat_map(|rule| &rule.clauses).map(|clause| &clause.value);
        let first = values.clone().next();
        // Rules that cannot conflict are tried only until one holds.
        if rules.len() <= 1
            || values.all(|value| matches!((value, first), (Term::Value(a), Some(Term::Value(b))) if a == b))
        {
            self.sort_as_indexed(&mut rules);
            let chain = self.chain(&[rules, defaults].concat())?;
            return Ok(format!("{}{name}{arguments}{}\n", chain.0, chain.1));
        }
        let inner = if defaults.is_empty() { name.to_owned() } else { self.name('r') };
        let mut text = String::new();
        for rule in rules {
            let (mark, chain) = self.chain(&[rule])?;
            text += &format!("{mark}{inner}{arguments}{chain}\n");
        }
        if !defaults.is_empty() {
            let (mark, default) = self.chain(&defaults)?;
            text += &format!("{mark}{name}{arguments} := z if {{ z := {inner}{arguments} }} else{default}\n");
        }
        Ok(text)
    }

    /// A mark, and the clauses of `rules` joined by `else`.
    fn chain(&mut self, rules: &[&Rule]) -> Done<(String, String)> {
        let mut links = Vec::new();
        for &rule in rules {
            for clause in &rule.clauses {
                // regorus itself stops at the first solution of a rule whose value is a literal.
                let wanted = match &clause.value {
                    Term::Value(value) if !rule.parameters.is_empty() || literal(value).is_none() => {
                        Wanted::OneSolution
                    }
                    _ => Wanted::EverySolution,
                };
                let (results, text) = self.clause(rule, clause, wanted)?;
                links.push(format!(" := {} if {{ {text} }}", results.concat()));
            }
        }
        Ok((self.mark(&rules[0].span), links.join(" else")))
    }

    /// The set of `[path, value, is_set]` from which a rule such as `r[k]`, with all below it, is assembled.
    fn parts(&mut self, name: &str, path: &[String], top: usize, node: &'a Node) -> Done {
        let (mut text, policy) = (String::new(), self.policy);
        let prefix = Vec::from_iter(path[top..].iter().map(|key| quoted(key)));
        for rule in node.rules.iter().map(|&index| &policy.rules[index]) {
            let (keys, value, body) = if rule.keys.is_empty() {
                (Vec::new(), "z".to_owned(), format!("z := {}", self.rule(path, node, &rule.span)?))
            } else {
                let (mut keys, body) = self.clause(rule, &rule.clauses[0], Wanted::EverySolution)?;
                let value = keys.pop().unwrap_or_default();
                (keys, if rule.is_member { format!("{{{value}}}") } else { value }, body)
            };
            let (mark, keys) = (self.mark(&rule.span), [prefix.clone(), keys].concat().join(", "));
            text +=
                &format!("{mark}{name} contains [[{keys}], {value}, {}] if {{ {body} }}\n", rule.is_member);
        }
        for (key, child) in node.children.iter().filter(|(_, child)| child.arity == 0) {
            text += &self.parts(name, &[path, std::slice::from_ref(key)].concat(), top, child)?;
        }
        Ok(text)
    }

    /// The code for a clause's keys and value, and its statements.
    fn clause(&mut self, rule: &Rule, clause: &Clause, wanted: Wanted) -> Done<(Vec<String>, String)> {
        let (mut body, mut statements) = (Body::default(), Vec::new());
        for (pattern, name) in rule.parameters.iter().zip(parameters(rule.parameters.len())) {
            body.define(&format!("${name}"), name.clone());
            let condition = Condition::Unify(pattern.clone(), Term::Var(format!("${name}")));
            statements.push(Statement::new(clause.span.clone(), condition));
        }
        statements.extend_from_slice(&clause.body);
        let results = Vec::from_iter(rule.keys.iter().chain([&clause.value]));
        let results = self.body(&mut body, &statements, &results, &clause.span, true);
        Ok((results.map_err(|stop| refusal(stop, &clause.span))?, self.text_of(body, wanted)))
    }
}

fn parameters(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("a{index}")).collect()
}

fn refusal(stop: Stop, at: &Span) -> PolicyError {
    match stop {
        Stop::Refused(error) => error,
        Stop::Unbound(_) => at.error("a variable is unsafe"),
    }
}
