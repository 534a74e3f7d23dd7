//! Finds the rules that decided, and where the others stopped. The outcome itself never comes from here.

use std::cmp::Reverse;

use regorus::Value;

use super::{
    Program,
    builtins::json,
    clause::{Clause, Definition},
    probe::{Answer, Probe, Prober},
    syntax::{Condition, Span, Statement, Term, fixed_start},
};
use crate::{Finding, FindingRole, demand::document_starts_work, package::objects};

/// How many rules deep a condition that names a rule is followed.
const MAX_DEPTH: usize = 4;
/// How many clauses of one rule are taken apart.
const MAX_STOPPED: usize = 256;

type Tried<'a> = (&'a Clause<'a>, Answer);

struct Explainer<'a> {
    program: &'a Program,
    prober: Prober<'a>,
    input: &'a serde_json::Value,
}

pub(super) fn findings(program: &Program, input: &serde_json::Value, unknown: &[&str]) -> Vec<Finding> {
    let Some(prober) = Prober::new(program, input, unknown) else { return Vec::new() };
    Explainer { program, prober, input }.decision()
}

impl Explainer<'_> {
    fn decision(&self) -> Vec<Finding> {
        let [allow, deny, require_approval] = ["allow", "deny", "require_approval"].map(|rule| {
            Definition::of(&self.program.policy, &[&self.program.package.0[..], &[rule.to_owned()]].concat())
        });
        let (allows, denies) = (self.tried(&allow), self.tried(&deny));

        let failures = self.stops(allows.iter().chain(&denies).filter(|tried| tried.1 == Answer::Failed), 0);
        if !failures.is_empty() {
            return failures;
        }
        let objections =
            self.held(FindingRole::Decided, &denies, |clause, value| clause.is_member || denies_by(value));
        if !objections.is_empty() {
            return objections;
        }
        if let Some((span, Term::Value(value))) = deny.default.filter(|_| is_valueless(&denies))
            && denies_by(value)
        {
            return vec![self.rule(FindingRole::Decided, span)];
        }

        let mut findings = self.stops(denies.iter().filter(|tried| tried.1 == Answer::Unknown), 0);
        let is_settled = denies.iter().all(|tried| matches!(tried.1, Answer::Holds(_) | Answer::Unmet));
        let role = if is_settled { FindingRole::Decided } else { FindingRole::Held };
        findings.extend(self.held(role, &allows, |_, _| true));
        findings
            .extend(allow.default.filter(|_| is_valueless(&allows)).map(|(span, _)| self.rule(role, span)));
        if !allows.iter().any(|tried| tried.1 == Answer::Holds(true.into())) {
            findings.extend(self.stops(allows.iter().filter(|tried| is_stopped(&tried.1)), 0));
        } else if document_starts_work(self.input) {
            let demands = self.tried(&require_approval);
            let is_open = |tried: &&Tried<'_>| matches!(tried.1, Answer::Unknown | Answer::Failed);
            findings.extend(
                self.held(FindingRole::Demanded, &demands, |clause, value| {
                    clause.is_member || denies_by(value)
                }),
            );
            findings.extend(self.stops(demands.iter().filter(is_open), 0));
        }
        findings
    }

    /// Each clause that an evaluation gets to, and what comes of it.
    fn tried<'a>(&self, definition: &'a Definition<'a>) -> Vec<Tried<'a>> {
        let probes: Vec<_> =
            definition.clauses.iter().map(|clause| Probe { clause, conditions: None }).collect();
        let mut is_open = true;
        (definition.clauses.iter().zip(self.prober.ask(&probes)))
            .filter(|(clause, answer)| {
                let is_reached = is_open || !clause.is_else;
                is_open = is_reached && *answer == Answer::Unmet;
                is_reached
            })
            .collect()
    }

    fn held(
        &self,
        role: FindingRole,
        tried: &[Tried<'_>],
        counts: impl Fn(&Clause<'_>, &Value) -> bool,
    ) -> Vec<Finding> {
        (tried.iter())
            .filter(|(clause, answer)| matches!(answer, Answer::Holds(value) if counts(clause, value)))
            .map(|(clause, _)| self.rule(role, clause.span))
            .collect()
    }

    /// The condition at which each clause stopped; those that got furthest come first.
    fn stops<'a>(&self, stopped: impl Iterator<Item = &'a Tried<'a>>, depth: usize) -> Vec<Finding> {
        let stopped: Vec<_> = stopped.take(MAX_STOPPED).collect();
        let beginnings = |&&(clause, _): &&Tried<'a>| {
            (1..=clause.conditions.len()).map(move |count| Probe { clause, conditions: Some(count) })
        };
        let mut answers =
            self.prober.ask(&stopped.iter().flat_map(beginnings).collect::<Vec<_>>()).into_iter();
        let mut stops: Vec<_> = (stopped.into_iter())
            .map(|(clause, whole)| {
                let own: Vec<_> = answers.by_ref().take(clause.conditions.len()).collect();
                let role = match whole {
                    Answer::Unknown => FindingRole::Unknown,
                    Answer::Failed => FindingRole::Failed,
                    _ => FindingRole::Unmet,
                };
                match own.iter().position(|answer| answer == whole) {
                    Some(met) => (met, self.condition(role, &clause.conditions[met], depth)),
                    None => (own.len(), self.rule(role, clause.span)),
                }
            })
            .collect();
        stops.sort_by_key(|(met, _)| Reverse(*met));
        stops.into_iter().map(|(_, finding)| finding).collect()
    }

    fn condition(&self, role: FindingRole, condition: &Statement, depth: usize) -> Finding {
        let text = condition.span.text().lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let finding = self.finding(role, &condition.span, text);
        let (test, is_negated) = match &condition.condition {
            Condition::Not(body) if body.len() == 1 && !body[0].is_negated => (&body[0].condition, true),
            test => (test, condition.is_negated),
        };
        let Condition::Test(Term::Ref(head, path)) = test else { return finding };
        let name = fixed_start(path);
        let names_a_rule = matches!(**head, Term::Data) && name.len() == path.len();
        if depth == MAX_DEPTH || !condition.replacements.is_empty() || !names_a_rule {
            return finding;
        }
        let named = Definition::of(&self.program.policy, &name);
        let tried = self.tried(&named);
        finding.because(match role {
            FindingRole::Unmet if is_negated => self.held(FindingRole::Held, &tried, |_, _| true),
            FindingRole::Unmet => {
                let mut causes = self.held(FindingRole::Held, &tried, |_, _| true);
                causes.extend(self.stops(tried.iter().filter(|tried| is_stopped(&tried.1)), depth + 1));
                causes
            }
            _ => {
                let is_cause = |tried: &&Tried<'_>| matches!(tried.1, Answer::Unknown | Answer::Failed);
                self.stops(tried.iter().filter(is_cause), depth + 1)
            }
        })
    }

    fn rule(&self, role: FindingRole, span: &Span) -> Finding {
        let mut lines = span.text().lines();
        let first = lines.next().unwrap_or_default().trim();
        self.finding(
            role,
            span,
            if lines.next().is_some() { format!("{first} ...") } else { first.to_owned() },
        )
    }

    fn finding(&self, role: FindingRole, span: &Span, text: String) -> Finding {
        let is_known = |index| self.prober.tracer.as_ref().is_none_or(|tracer| tracer.is_known(index));
        let reads = self.program.policy.survey.reads().iter().enumerate();
        let mut reads = Vec::from_iter(reads.filter(|(_, read)| span.contains(&read.span)));
        reads.sort_by_key(|(_, read)| read.span.range.start);
        (reads.into_iter())
            .filter(|(index, read)| is_known(*index) && read.path.len() > 1 && read.path[0] == "input")
            .fold(Finding::new(role, text).at(&span.file.name, span.line()), |finding, (_, read)| {
                let value = read.path[1..].iter().try_fold(self.input, |value, key| value.get(key));
                finding.reading(read.path.join("."), value.cloned())
            })
    }
}

fn denies_by(value: &Value) -> bool {
    json::from_value(value).is_some_and(|value| objects(&value))
}

fn is_stopped(answer: &Answer) -> bool {
    matches!(answer, Answer::Unmet | Answer::Unknown | Answer::Failed)
}

fn is_valueless(tried: &[Tried<'_>]) -> bool {
    tried.iter().all(|tried| tried.1 == Answer::Unmet)
}
