//! Rules and functions that have one value.

use super::{
    Compiler,
    body::Wanted,
    clause::{Draft, parameters},
    index::{roots, usual_turns},
    literal,
    rules::Done,
};
use crate::rego::{
    builtins::index::Index,
    syntax::{Rule, Term},
};

impl<'a> Compiler<'a> {
    pub(super) fn single_value(&mut self, name: &str, rules: Vec<&'a Rule>) -> Done {
        let (mark, arity) = (self.mark(&rules[0].span), rules[0].parameters.len());
        let arguments =
            if arity == 0 { String::new() } else { format!("({})", parameters(arity).join(", ")) };
        let (defaults, rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.is_default);
        let (mut drafts, defaults) = (self.drafts(&rules)?, self.drafts(&defaults)?);
        let default = Vec::from_iter(defaults.into_iter().map(|draft| self.link(draft)));

        let is_constant = |draft: &Draft<'_>| matches!(draft.clause.value, Term::Value(_));
        let agree = drafts.iter().all(|draft| {
            matches!((&draft.clause.value, &drafts[0].clause.value), (Term::Value(a), Term::Value(b)) if a == b)
        });
        let may_differ = rules.len() > 1 || drafts.iter().any(|it| it.body.has_loop() && !is_constant(it));
        self.risks += usize::from(!agree && may_differ);
        if let Some(walk) = drafts.iter().filter(|it| !is_constant(it)).find_map(|it| it.body.walk.clone()) {
            self.values_from_walks.insert(name.to_owned(), walk);
        }

        // regorus would take two spellings of one value for a conflict.
        let compares_values = self.keeps_spellings && !self.is_traced && !agree && may_differ;
        let links = if compares_values || (drafts.len() > 1 && self.needs_index(&drafts)) {
            self.tried(drafts, arity)
        } else if agree || rules.len() <= 1 {
            // Rules that cannot conflict are tried only until one holds.
            self.guard(&mut drafts);
            let sorted = in_usual_order(&self.index(&drafts), drafts);
            sorted.into_iter().map(|(_, draft)| self.link(draft)).collect()
        } else {
            let inner = if default.is_empty() { name.to_owned() } else { self.name('r') };
            let mut definitions = vec![Vec::new(); rules.len()];
            drafts.into_iter().for_each(|draft| definitions[draft.definition].push(self.link(draft)));
            let mut text = String::new();
            for (rule, links) in rules.iter().zip(definitions) {
                text += &format!("{}{inner}{arguments}{}\n", self.mark(&rule.span), links.join(" else"));
            }
            for link in default {
                text +=
                    &format!("{mark}{name}{arguments} := z if {{ z := {inner}{arguments} }} else{link}\n");
            }
            return Ok(text);
        };
        Ok(format!("{mark}{name}{arguments}{}\n", [links, default].concat().join(" else")))
    }

    /// A clause as a part of an `else` chain.
    fn link(&mut self, draft: Draft<'_>) -> String {
        // regorus itself stops at the first solution of a rule whose value is a literal.
        let wanted = match &draft.clause.value {
            Term::Value(value) if !draft.rule.parameters.is_empty() || literal(value).is_none() => {
                Wanted::OneSolution
            }
            _ => Wanted::EverySolution,
        };
        format!(" := {} if {{ {} }}", draft.results.concat(), self.text_of(draft.body, wanted))
    }

    /// A chain in which each clause runs if OPA would reach it, and only the last link gives the value.
    ///
    /// Comprehensions could do the same, but regorus nests too few evaluations.
    fn tried(&mut self, drafts: Vec<Draft<'_>>, arity: usize) -> Vec<String> {
        let (id, index) = (self.indexes.len(), self.index(&drafts));
        let mut links =
            vec![format!(" := 0 if {{ {} }}", self.trial("open", id, 0, &roots(&index, arity), "0"))];
        // A definition's turn is that of its earliest clause that fits the input, so an `else` can move it.
        let has_else = drafts.windows(2).any(|pair| pair[0].definition == pair[1].definition);
        let has_two_passes = has_else && drafts.last().is_some_and(|last| last.definition > 0);
        let mut second_pass = Vec::new();
        for (clause, Draft { mut body, results, clause: written, .. }) in in_usual_order(&index, drafts) {
            let first =
                self.trial(if has_two_passes { "first_pass" } else { "is_due" }, id, clause, "0", "0");
            body.start_with(first.clone());
            body.after_each_loop(|item| self.trial("is_due", id, clause, "0", item));
            let holds = self.trial("holds", id, clause, &results.concat(), &body.after_all());
            body.end_with(self.mark(&written.span) + &holds);
            let link = format!(" := 0 if {{ {} }}", self.text_of(body, Wanted::EverySolution));
            if has_two_passes {
                second_pass.push(link.replacen(&first, &self.trial("second_pass", id, clause, "0", "0"), 1));
            }
            links.push(link);
        }
        links.append(&mut second_pass);
        links.push(format!(" := z if {{ z := {} }}", self.trial("close", id, 0, "0", "0")));
        self.indexes.push(index);
        links
    }
}

/// Each draft, with its number in `index`.
fn in_usual_order<'a>(index: &Index, drafts: Vec<Draft<'a>>) -> Vec<(usize, Draft<'a>)> {
    let (turns, mut numbered) = (usual_turns(index), Vec::from_iter(drafts.into_iter().enumerate()));
    numbered.sort_by_key(|(clause, _)| &turns[*clause]);
    numbered
}
