//! Rules, functions, and the documents that are put together from them.

use regorus::Value;

use super::{
    Compiler, PACKAGE, STORED, Stop,
    body::{Body, Wanted},
    clause::parameters,
    lookups, quoted,
};
use crate::{
    PolicyError,
    rego::{
        policy::Node,
        syntax::{Function, Rule, Span, Statement, Term, fixed_start},
    },
};

/// regorus nests 64 evaluations at most, and each rule in a chain takes three or more.
const MAX_CHAIN: usize = 21;

const VALUE_FROM_WALK: &str = "a rule that another reads cannot take its one value from `walk`, since OPA may \
    miss a second value; collect the values in a set or a comprehension";

pub(super) type Done<T = String> = Result<T, PolicyError>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Rule(Vec<String>),
    /// A path above rules, and for each level below it the one key that is wanted, if it is known.
    Document(Vec<String>, Vec<Option<String>>),
    /// A rule that is asked for so many keys.
    Part(Vec<String>, usize),
    /// A rule that is asked for the keys that print so.
    Fixed(Vec<String>, Vec<String>),
    /// A document that is asked for one key.
    Child(Vec<String>, Vec<Option<String>>),
    Builtin(&'static str),
}

#[derive(Clone)]
pub(super) struct Written {
    name: String,
    /// The longest chain of rules that starts with it.
    depth: usize,
    may_fail: bool,
    has_changing_reads: bool,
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
        let result = self.body(&mut body, conditions, &[result], at).map_err(|stop| refusal(stop, at))?;
        let (name, text) = (self.name('r'), self.text_of(body, Wanted::OneSolution));
        self.text += &format!("{name} := [{} | {text}]\n", result.concat());
        Ok(format!("data.{PACKAGE}.{name}"))
    }

    /// Whether a path under `data` may lead to a rule, or through one.
    pub(super) fn reaches_rules(&self, path: &[Term]) -> bool {
        self.walk(path).0.is_some()
    }

    /// Follows the fixed start of a path until it meets a rule, and says how many segments that took.
    pub(super) fn walk(&self, path: &[Term]) -> (Option<&'a Node>, usize) {
        let mut node = &self.policy.root;
        for (taken, segment) in path.iter().enumerate() {
            let Some(key) = segment.as_str().filter(|_| node.rules.is_empty()) else {
                // Only a string names a rule or a package.
                let leads_away = node.rules.is_empty() && matches!(segment, Term::Value(_));
                return if leads_away { (None, 0) } else { (Some(node), taken) };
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
        let keys = Vec::from_iter(rest.iter().map_while(literal_key));
        if !keys.is_empty() && !node.children.is_empty() && self.may_narrow(&fixed, node) {
            return Ok((self.by_fixed_keys(&fixed, node, &keys, at)?, rest));
        }
        Ok((self.subtree(&fixed, node, &known_keys(rest), at)?, rest))
    }

    /// A function from a key to the document at `path`, which may lack its other keys. `rest` follows the key.
    pub(super) fn by_child(&mut self, path: &[String], node: &'a Node, rest: &[Term], at: &Span) -> Done {
        let below = known_keys(rest);
        self.write_once(Key::Child(path.to_vec(), below.clone()), at, |this, name| {
            let mut text = format!("{name}(a0)");
            for (key, child) in node.children.iter().filter(|(_, child)| child.arity == 0) {
                let code = this.subtree(&[path, std::slice::from_ref(key)].concat(), child, &below, at)?;
                text += &format!(" := {{{0}: z}} if {{ a0 == {0}; z := {code} }} else", quoted(key));
            }
            Ok(format!("{text} := z if {{ z := {} }}\n", lookups(STORED, path)))
        })
    }

    /// The code for the keys that the document at `path` may have. It evaluates no rule.
    pub(super) fn child_keys(&mut self, path: &[String], node: &Node) -> String {
        let children = Vec::from_iter(node.children.keys().map(|key| format!("{}: [0]", quoted(key))));
        let stored = format!("[z | z := {}]", lookups(STORED, path));
        let outline = self.helper("document", &[&stored, &format!("{{{}}}", children.join(", "))]);
        self.helper("keys", &[&outline])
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
        self.write_once(Key::Rule(path.to_vec()), at, |this, name| {
            if this.policy.is_partial(node) {
                this.cached(name, path, node, &[])
            } else {
                this.single_value(name, this.definitions(node))
            }
        })
    }

    pub(super) fn definitions(&self, node: &Node) -> Vec<&'a Rule> {
        let (policy, subset) = (self.policy, self.subset.as_ref());
        let kept = node.rules.iter().filter(|&&index| subset.is_none_or(|subset| subset.has(index)));
        kept.map(|&index| &policy.rules[index]).collect()
    }

    pub(super) fn write_once(
        &mut self,
        key: Key,
        at: &Span,
        write: impl FnOnce(&mut Self, &str) -> Done,
    ) -> Done {
        let too_deep = || at.error(format!("the embedded engine follows no chain of over {MAX_CHAIN} rules"));
        let written = match self.written.get(&key) {
            Some(Some(written)) => written.clone(),
            Some(None) => return Err(at.error("the rule is recursive: it needs its own value")),
            None if self.depths.len() >= MAX_CHAIN => return Err(too_deep()),
            None => {
                self.written.insert(key.clone(), None);
                self.depths.push(0);
                let (name, risks, changing_reads) = (self.name('r'), self.risks, self.changing_reads);
                let text = write(self, &name)?;
                self.text += &text;
                let depth = self.depths.pop().unwrap_or_default() + 1;
                let has_changing_reads = self.changing_reads > changing_reads;
                let written = Written { name, depth, may_fail: self.risks > risks, has_changing_reads };
                self.written.insert(key, Some(written.clone()));
                written
            }
        };
        self.risks += usize::from(written.may_fail);
        self.changing_reads += usize::from(written.has_changing_reads);
        if let Some(depth) = self.depths.last_mut() {
            *depth = written.depth.max(*depth);
            if let Some(walk) = self.values_from_walks.get(&written.name) {
                return Err(walk.error(VALUE_FROM_WALK));
            }
        }
        if written.depth > MAX_CHAIN { Err(too_deep()) } else { Ok(written.name) }
    }
}

/// The value of a key that is written out.
pub(super) fn literal_key(key: &Term) -> Option<&Value> {
    if let Term::Value(value) = key { Some(value) } else { None }
}

fn known_keys(path: &[Term]) -> Vec<Option<String>> {
    path.iter().map(|segment| segment.as_str().map(str::to_owned)).collect()
}

pub(super) fn refusal(stop: Stop, at: &Span) -> PolicyError {
    match stop {
        Stop::Refused(error) => error,
        Stop::Unbound(_) => at.error("a variable is unsafe"),
    }
}
