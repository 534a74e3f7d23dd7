//! Rewrites a policy into the small part of Rego that means the same to regorus as to OPA.
//!
//! The result is one module of numbered rules. Each statement in it assigns one variable, tests one value
//! or iterates over an array, and every operator but `==` is a call of one of our [builtins](super::builtins).

mod body;
mod clause;
mod demands;
mod expand;
mod index;
mod operands;
mod order;
mod partial;
mod rules;
mod single;
mod subset;
mod terms;
mod types;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    num::{NonZeroU32, NonZeroUsize},
};

use regorus::{Engine, PolicyLengthConfig, Value};

pub(super) use self::subset::Optional;
use super::{
    builtins::{self, Builtin, index::Index},
    policy::{Node, Policy},
    syntax::Span,
};
use crate::PolicyError;

/// Where the data files are in the rewritten policy, and where its rules are.
const STORED: &str = "data.stored";
const PACKAGE: &str = "rules";
/// The function that a traced policy passes each of its reads through.
pub(super) const TRACE: &str = "x_read";

pub(super) struct Compiler<'a> {
    policy: &'a Policy,
    is_traced: bool,
    /// The indexes of the reads that it has written.
    reads: BTreeSet<usize>,
    /// Whether numbers may have spellings of their own, so that regorus cannot be left to compare values.
    keeps_spellings: bool,
    /// Whether a rule that is asked for many keys may be worked out whole.
    has_budget: bool,
    text: String,
    /// A comment `#N` in the text says that what follows was written at the Nth of these.
    places: Vec<Span>,
    constants: Vec<Value>,
    indexes: Vec<Index>,
    builtins: BTreeMap<&'static str, &'static Builtin>,
    /// What has been written; or `None` for what is being written.
    written: HashMap<rules::Key, Option<rules::Written>>,
    /// For each rule that is being written, the longest chain of rules that it needs so far.
    depths: Vec<usize>,
    /// The written rules whose one value comes from a `walk`, and where that is.
    values_from_walks: HashMap<String, Span>,
    names: usize,
    /// Goes up whenever something is written that can fail.
    risks: usize,
    /// Goes up whenever something is written that reads what differs from call to call.
    changing_reads: usize,
    has_replacements: bool,
    subset: Option<subset::Subset<'a>>,
}

/// A rewritten policy, ready to evaluate.
pub(super) struct Compiled {
    /// Cloned for each decision, which shares the policy and the data.
    pub(super) engine: Engine,
    places: Places,
}

/// For lines of the rewritten policy, in order, where they come from.
struct Places(Vec<(usize, Span)>);

/// Why a statement was not written.
enum Stop {
    /// It needs this variable, which a later statement may bind.
    Unbound(String),
    Refused(PolicyError),
}

type Emitted<T = String> = Result<T, Stop>;

impl From<PolicyError> for Stop {
    fn from(error: PolicyError) -> Self {
        Self::Refused(error)
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn new(policy: &'a Policy, is_traced: bool) -> Self {
        Self {
            policy,
            is_traced,
            reads: BTreeSet::new(),
            keeps_spellings: true,
            has_budget: true,
            text: format!("package {PACKAGE}\n"),
            places: Vec::new(),
            constants: Vec::new(),
            indexes: Vec::new(),
            builtins: BTreeMap::new(),
            written: HashMap::new(),
            depths: Vec::new(),
            values_from_walks: HashMap::new(),
            names: 0,
            risks: 0,
            changing_reads: 0,
            has_replacements: false,
            subset: None,
        }
    }

    /// Writes a quicker policy, for decisions that meet no spelled number.
    pub(super) fn without_spellings(self) -> Self {
        Self { keeps_spellings: false, ..self }
    }

    /// Writes a slower policy, which meets no error under a key that nobody asks for.
    pub(super) fn without_budget(self) -> Self {
        Self { has_budget: false, ..self }
    }

    /// Whether what has been written asks a rule for some of its keys.
    pub(super) fn asks_by_keys(&self) -> bool {
        self.written.keys().any(|key| matches!(key, rules::Key::Part(..)))
    }

    /// Whether a spelled number is in the data, or in what has been written.
    pub(super) fn has_spellings(&self) -> bool {
        self.policy.has_spelled_data || self.constants.iter().any(builtins::is_spelled)
    }

    /// The indexes of the reads that the entries so far can reach.
    pub(super) fn reads(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().copied()
    }

    /// Finds the mistakes in every rule, also in those that no decision needs.
    pub(super) fn check(mut self) -> Result<(), PolicyError> {
        let mut pending: Vec<(Vec<String>, &Node)> = vec![(Vec::new(), &self.policy.root)];
        while let Some((path, node)) = pending.pop() {
            if let Some(&first) = node.rules.first() {
                self.rule(&path, node, &self.policy.rules[first].span)?;
            }
            let below = |key: &String| [&path, std::slice::from_ref(key)].concat();
            pending.extend(node.children.iter().rev().map(|(key, child)| (below(key), child)));
        }
        types::check(self.policy)
    }

    pub(super) fn finish(self) -> Result<Compiled, PolicyError> {
        let marks = self.text.lines().enumerate().filter_map(|(index, line)| {
            Some((index + 1, self.places.get(line.strip_prefix('#')?.parse::<usize>().ok()?)?.clone()))
        });
        let places = Places(marks.collect());
        let mut engine = Engine::new();
        engine.set_strict_builtin_errors(true);
        engine.set_policy_length_config(PolicyLengthConfig {
            max_col: NonZeroU32::MAX,
            max_file_bytes: NonZeroUsize::MAX,
            max_lines: NonZeroUsize::MAX,
        });
        let prepare = || {
            builtins::install(
                &mut engine,
                self.builtins.into_values(),
                self.constants.into(),
                self.indexes.into(),
                self.keeps_spellings,
            )?;
            engine.add_data(builtins::object([("stored".into(), self.policy.data.clone())]))?;
            engine.add_policy(PACKAGE.to_owned(), self.text)?;
            // The first query analyses the policy; clones inherit the result.
            engine.eval_query("true".to_owned(), false)
        };
        if let Err(error) = prepare() {
            let message = format!("{error:#}");
            let cause = message.trim().lines().last().unwrap_or_default();
            let cause = format!("the embedded engine cannot evaluate this ({cause})");
            return Err(places
                .of(&message)
                .map_or_else(|| PolicyError::Invalid(cause.clone()), |at| at.error(&cause)));
        }
        Ok(Compiled { engine, places })
    }

    /// Names sort in the order in which they were made, and that is the order in which regorus assigns them.
    fn name(&mut self, prefix: char) -> String {
        self.names += 1;
        format!("{prefix}{:07}", self.names)
    }

    fn mark(&mut self, span: &Span) -> String {
        self.places.push(span.clone());
        format!("\n#{}\n", self.places.len() - 1)
    }

    /// A call of one of our builtins, which `with` does not replace.
    fn helper(&mut self, name: &str, arguments: &[&str]) -> String {
        self.builtins.extend(Builtin::any_named(name).map(|builtin| (builtin.name, builtin)));
        format!("{}({})", builtins::extension_name(name), arguments.join(", "))
    }

    fn equal(&mut self, left: &str, right: &str) -> String {
        // It fails where OPA would take one number for another.
        self.risks += usize::from(self.keeps_spellings);
        if self.keeps_spellings { self.helper("equal", &[left, right]) } else { format!("{left} == {right}") }
    }

    fn constant(&mut self, value: &Value) -> String {
        literal(value).unwrap_or_else(|| {
            self.constants.push(value.clone());
            self.helper("constant", &[&(self.constants.len() - 1).to_string()])
        })
    }
}

impl Compiled {
    /// Where in the policy an error of the engine arose. Its message is not passed on: it may quote the input.
    pub(super) fn place_of(&self, message: &str) -> Option<String> {
        self.places.of(message).map(Span::place)
    }
}

impl Places {
    fn of(&self, message: &str) -> Option<&Span> {
        let line: usize = message.split_once(&format!("{PACKAGE}:"))?.1.split(':').next()?.parse().ok()?;
        self.0[..self.0.partition_point(|(start, _)| *start <= line)].last().map(|(_, span)| span)
    }
}

/// The text of a value that regorus reads back exactly.
fn literal(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("null".to_owned()),
        Value::Bool(truth) => Some(truth.to_string()),
        Value::String(text) => Some(quoted(text)),
        Value::Number(_) => builtins::number::integer(value).ok().filter(|&n| n >= 0).map(|n| n.to_string()),
        _ => None,
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn lookups<'s>(start: &str, path: impl IntoIterator<Item = &'s String>) -> String {
    path.into_iter().fold(start.to_owned(), |code, key| format!("{code}[{}]", quoted(key)))
}
