//! Makes random text from the grammars beside this file.
//!
//! `a b = x || y` gives the names `a` and `b` two alternatives, and indented lines go on with it. In an
//! alternative, `@a` stands for one of those of `a`. Deep down the first is taken, so it must lead to an end.
//!
//! | Also | Does |
//! |---|---|
//! | `@[a text]` | gives `a` one more alternative |
//! | `@new`, `@bind` | writes a new variable; makes the new variables alternatives of `variable` |
//! | `@open`, `@close` | what is added between them is forgotten afterwards |

use std::{collections::HashMap, fs, path::Path};

use fastrand::Rng;

const MAX_DEPTH: usize = 11;

#[derive(Default)]
pub(super) struct Grammar(HashMap<String, Vec<String>>);

struct Writer<'a> {
    grammar: &'a Grammar,
    random: &'a mut Rng,
    out: String,
    added: Vec<(String, String)>,
    /// For each `@open`, how much had been added, and the variables that were still to be bound.
    scopes: Vec<(usize, Vec<String>)>,
    unbound: Vec<String>,
}

impl Grammar {
    pub(super) fn read(files: &[&str]) -> Self {
        let mut grammar = Self::default();
        for file in files {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/authz/comparison").join(file);
            let text = fs::read_to_string(path).unwrap().replace("\n    ", " ");
            for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
                let (names, alternatives) = line.split_once(" = ").unwrap_or_else(|| panic!("{line}"));
                for name in names.split(' ') {
                    alternatives.split(" || ").for_each(|alternative| grammar.add(name, alternative));
                }
            }
        }
        grammar
    }

    pub(super) fn add(&mut self, name: &str, alternative: &str) {
        self.0.entry(name.to_owned()).or_default().push(alternative.to_owned());
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn write(&self, name: &str, random: &mut Rng) -> String {
        let (out, added, scopes, unbound) = Default::default();
        let mut writer = Writer { grammar: self, random, out, added, scopes, unbound };
        writer.expand(name, 0);
        writer.out
    }
}

impl Writer<'_> {
    fn expand(&mut self, name: &str, depth: usize) {
        let own = self.grammar.0.get(name).unwrap_or_else(|| panic!("the grammar has no `{name}`"));
        let added = self.added.iter().filter(|added| added.0 == name).map(|added| &added.1);
        let all = Vec::from_iter(own.iter().chain(added));
        let chosen = all[if depth < MAX_DEPTH { self.random.usize(..all.len()) } else { 0 }].clone();

        let mut rest = &*chosen;
        while let Some((before, after)) = rest.split_once('@') {
            self.out += before;
            if let Some(addition) = after.strip_prefix('[') {
                let (name, after) = addition.split_once(' ').unwrap();
                let (alternative, after) = after.split_once(']').unwrap();
                self.added.push((name.to_owned(), alternative.to_owned()));
                rest = after;
                continue;
            }
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            self.follow(&after[..end], depth);
            rest = &after[end..];
        }
        self.out += rest;
    }

    fn follow(&mut self, name: &str, depth: usize) {
        match name {
            "new" => {
                self.unbound.push(format!("v{}", self.out.len()));
                self.out += self.unbound.last().unwrap();
            }
            "bind" => self.added.extend(self.unbound.drain(..).map(|name| ("variable".to_owned(), name))),
            "open" => self.scopes.push((self.added.len(), std::mem::take(&mut self.unbound))),
            "close" => {
                let (added, unbound) = self.scopes.pop().unwrap();
                self.added.truncate(added);
                self.unbound = unbound;
            }
            "newline" => self.out.push('\n'),
            "nothing" => {}
            _ => self.expand(name, depth + 1),
        }
    }
}
