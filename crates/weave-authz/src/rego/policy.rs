//! All the rules of a policy, by their place under `data`.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;

use super::{
    resolve::Resolver,
    survey::Survey,
    syntax::{Module, Rule, Span},
};
use crate::{PolicyError, package::Package};

/// Parsed, checked, and with every name resolved.
pub(super) struct Policy {
    pub(super) rules: Vec<Rule>,
    /// Where a mistake is reported that is in no one rule.
    pub(super) start: Span,
    pub(super) root: Node,
    pub(super) packages: Vec<Package>,
    /// What the data files hold.
    pub(super) data: Value,
    pub(super) has_spelled_data: bool,
    pub(super) survey: Survey,
    pub(super) replaced: Replaced,
}

/// What some `with` names.
#[derive(Default)]
pub(super) struct Replaced {
    pub(super) builtins: BTreeSet<&'static str>,
    /// Paths under `data`.
    pub(super) paths: BTreeSet<Vec<String>>,
}

/// One path under `data`.
#[derive(Default)]
pub(super) struct Node {
    /// The indexes of the rules whose fixed path this is.
    pub(super) rules: Vec<usize>,
    /// The number of their parameters. Only functions have any.
    pub(super) arity: usize,
    pub(super) children: BTreeMap<String, Node>,
}

impl Policy {
    pub(super) fn new(modules: Vec<Module>, data: Value) -> Result<Self, PolicyError> {
        let start = modules.first().ok_or(PolicyError::NoPolicy)?.span.clone();
        let (mut root, mut packages) = (Node::default(), Vec::new());
        for (index, rule) in modules.iter().flat_map(|module| &module.rules).enumerate() {
            let node = root.make(&rule.path);
            node.rules.push(index);
            node.arity = rule.parameters.len();
        }
        // Every module of a package sees the first name of each rule in it.
        let mut names = BTreeMap::<_, BTreeSet<_>>::new();
        for module in &modules {
            root.make(&module.package);
            let own = module.rules.iter().map(|rule| rule.path[module.package.len()].clone());
            names.entry(module.package.clone()).or_default().extend(own);
            if !packages.contains(&Package(module.package.clone())) {
                packages.push(Package(module.package.clone()));
            }
        }

        let (mut resolver, mut rules) = (Resolver::new(&root), Vec::new());
        for module in modules {
            let names = &names[&module.package];
            rules.extend(resolver.module(module, names)?);
        }
        let (survey, replaced) = resolver.finish();
        root.check(&rules, &data)?;
        let has_spelled_data = super::builtins::is_spelled(&data);
        Ok(Self { rules, start, root, packages, data, has_spelled_data, survey, replaced })
    }

    pub(super) fn is_replaced(&self, path: &[String]) -> bool {
        self.replaced.paths.contains(path)
    }

    /// Whether the rule at `node` is put together from members or entries.
    pub(super) fn is_partial(&self, node: &Node) -> bool {
        node.rules
            .first()
            .map(|&index| &self.rules[index])
            .is_some_and(|rule| rule.is_member || !rule.keys.is_empty())
    }
}

impl Node {
    pub(super) fn find(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |node, segment| node.children.get(segment))
    }

    /// This node, whose path is `path`, and those below it. Functions are left out.
    pub(super) fn with_all_below(&self, path: &[String]) -> Vec<(Vec<String>, &Self)> {
        let children = self.children.iter().filter(|(_, child)| child.arity == 0);
        let below = children
            .flat_map(|(key, child)| child.with_all_below(&[path, std::slice::from_ref(key)].concat()));
        [(path.to_vec(), self)].into_iter().chain(below).filter(|(_, node)| !node.rules.is_empty()).collect()
    }

    fn make(&mut self, path: &[String]) -> &mut Self {
        path.iter().fold(self, |node, segment| node.children.entry(segment.clone()).or_default())
    }

    /// Refuses rules that cannot share their path, with each other or with the data files.
    fn check(&self, all: &[Rule], data: &Value) -> Result<(), PolicyError> {
        let rules = Vec::from_iter(self.rules.iter().map(|&index| &all[index]));
        let kind = |rule: &Rule| {
            (rule.keys.is_empty(), rule.is_member && rule.keys.is_empty(), rule.parameters.len())
        };
        for (index, rule) in rules.iter().enumerate() {
            let conflict = if kind(rule) != kind(rules[0]) {
                "a rule of another kind with the same name"
            } else if rule.is_default && rules[..index].iter().any(|earlier| earlier.is_default) {
                "an earlier default"
            } else if rule.keys.is_empty() && !self.children.is_empty() {
                "a rule or a package below it"
            } else if *data != Value::Undefined {
                "a value in the data files"
            } else {
                continue;
            };
            return Err(rule.span.error(format!("`{}` conflicts with {conflict}", rule.path.join("."))));
        }
        let below = |key: &str| if matches!(data, Value::Object(_)) { &data[key] } else { data };
        self.children.iter().try_for_each(|(key, child)| child.check(all, below(key)))
    }
}
