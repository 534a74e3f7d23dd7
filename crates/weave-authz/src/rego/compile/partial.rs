//! Rules that are put together from members or entries: whole, or as far as some keys need.

use regorus::Value;

use super::{
    Compiler,
    body::Wanted,
    clause::{Draft, parameters},
    quoted,
    rules::{Done, Key},
};
use crate::rego::{
    policy::Node,
    syntax::{Rule, Span, Term},
};

/// regorus remembers a rule's value but no function's. So once a decision has spent this many turns of
/// loops on a rule's keys, the rule is worked out whole. If the decision then fails, it is made again
/// without a budget.
const BUDGET: usize = 2048;
const COST_OF_A_KEY: &str = "16";

#[derive(Clone, Copy)]
enum Asked<'k> {
    /// The code for each key.
    Keys(&'k [String]),
    /// So many keys, and the account that the work is charged to.
    Arguments(usize, &'k str),
}

/// The code for one member or part, and the statements that yield it.
struct Piece {
    mark: String,
    code: String,
    body: String,
}

impl<'a> Compiler<'a> {
    /// A `with` replaces only the whole.
    pub(super) fn may_narrow(&self, path: &[String], node: &Node) -> bool {
        self.policy.is_partial(node) && !self.policy.is_replaced(path)
    }

    /// A rule with the value at `path`, which may lack all that is not under `keys`.
    pub(super) fn cached(&mut self, name: &str, path: &[String], node: &'a Node, keys: &[String]) -> Done {
        let first = &self.policy.rules[node.rules[0]];
        let set =
            if first.keys.is_empty() && !self.keeps_spellings { name.to_owned() } else { self.name('r') };
        let mut text = String::new();
        for Piece { mark, code, body } in self.pieces(path, node, Asked::Keys(keys))? {
            text += &format!("{mark}{set} contains {code} if {{ {body} }}\n");
        }
        if set != name {
            text += &format!("{}{name} := {}\n", self.mark(&first.span), self.put_together(first, set));
        }
        Ok(text)
    }

    /// The code for the value of `rule`, from that for the set of its pieces.
    fn put_together(&mut self, rule: &Rule, mut pieces: String) -> String {
        if self.keeps_spellings {
            pieces = self.helper("in_turn", &[&pieces]);
        }
        if !rule.keys.is_empty() {
            self.risks += 1;
            return self.helper("assemble", &[&pieces]);
        }
        if self.keeps_spellings { self.helper("set_of", &[&pieces]) } else { pieces }
    }

    /// The rules below `path` may need each other, so those under other keys are left out.
    pub(super) fn by_fixed_keys(
        &mut self,
        path: &[String],
        node: &'a Node,
        keys: &[&Value],
        at: &Span,
    ) -> Done {
        let printed = keys.iter().map(|key| format!("{key:?}")).collect();
        self.write_once(Key::Fixed(path.to_vec(), printed), at, |this, name| {
            let codes = Vec::from_iter(keys.iter().map(|key| this.constant(key)));
            this.cached(name, path, node, &codes)
        })
    }

    /// A function from `asked` keys to the rule's value, which may lack all that is not under them.
    ///
    /// OPA works out no more than that, so it meets no error that only other keys lead to.
    pub(super) fn by_keys(&mut self, path: &[String], node: &'a Node, asked: usize, at: &Span) -> Done {
        let (first, whole) = (&self.policy.rules[node.rules[0]], self.rule(path, node, at)?);
        self.write_once(Key::Part(path.to_vec(), asked), at, |this, name| {
            let (account, mut sets, mut lines) = (quoted(name), Vec::new(), String::new());
            for Piece { mark, code, body } in this.pieces(path, node, Asked::Arguments(asked, &account))? {
                let set = this.name('v');
                lines += &format!("{mark}{set} := {{{code} | {body}}};\n");
                sets.push(set);
            }
            let pieces = this.helper("union", &[&format!("{{{}}}", sets.join(", "))]);
            let value = this.put_together(first, pieces);
            let (mark, spent) =
                (this.mark(&first.span), this.helper("spend", &[&account, COST_OF_A_KEY, "0"]));
            let head = format!("{mark}{name}({})", parameters(asked).join(", "));
            let shortcut = format!(" := z if {{ {spent} > {BUDGET}; z := {whole} }} else");
            let shortcut = if this.has_budget { &shortcut } else { "" };
            Ok(format!("{head}{shortcut} := z if {{ {lines}{mark}z := {value} }}\n"))
        })
    }

    /// The members of a set; or each `[path, value, is_set]` of a rule such as `r[k]`, with all below it.
    fn pieces(&mut self, path: &[String], node: &'a Node, asked: Asked<'_>) -> Done<Vec<Piece>> {
        let (known, codes) = match asked {
            Asked::Keys(keys) => (keys, keys.to_vec()),
            Asked::Arguments(count, _) => (&[][..], parameters(count)),
        };
        let (mut drafts, mut pieces) = (Vec::new(), Vec::new());
        for (full, node) in node.with_all_below(path) {
            let rules = self.definitions(node);
            let above = &full[path.len()..];
            if above.iter().zip(known).any(|(own, wanted)| quoted(own) != *wanted) {
                continue;
            }
            let is_plain = |rule: &&Rule| rule.clauses.len() == 1 && !rule.is_default;
            if above.is_empty() || (rules.iter().all(is_plain) && !self.policy.is_replaced(&full)) {
                for rule in rules {
                    drafts.push(self.draft(rule, &rule.clauses[0], drafts.len(), above, &codes)?);
                }
                continue;
            }
            let (keys, at) = (Vec::from_iter(above.iter().map(|key| quoted(key))), &rules[0].span);
            let tests = keys.iter().zip(&codes).map(|(key, name)| format!("{name} == {key}; "));
            let body = format!("{}y := {}", String::from_iter(tests), self.rule(&full, node, at)?);
            let code = format!("[[{}], y, {}]", keys.join(", "), rules[0].is_member);
            pieces.push(Piece { mark: self.mark(at), code, body });
        }
        self.guard(&mut drafts);
        for Draft { rule, mut body, mut results, .. } in drafts {
            if let Asked::Arguments(_, account) = asked {
                body.after_each_loop(|item| self.helper("spend", &[account, "1", item]));
            }
            let value = results.pop().unwrap_or_default();
            let code = match (results.join(", "), rule.is_member) {
                // regorus would stop at the first solution for a literal, and OPA does not.
                (keys, _) if keys.is_empty() && matches!(rule.clauses[0].value, Term::Value(_)) => {
                    format!("[{value}][0]")
                }
                (keys, _) if keys.is_empty() => value,
                (keys, true) => format!("[[{keys}], {{{value}}}, true]"),
                (keys, false) => format!("[[{keys}], {value}, false]"),
            };
            let body = self.text_of(body, Wanted::EverySolution);
            pieces.push(Piece { mark: self.mark(&rule.span), code, body });
        }
        // Of two spellings the first counts, so each piece is numbered as it is found.
        let is_numbered = self.keeps_spellings;
        for Piece { code, .. } in pieces.iter_mut().filter(|_| is_numbered) {
            *code = format!("[{}, {code}]", self.helper("spend", &["\"turn\"", "1", code]));
        }
        Ok(pieces)
    }
}
