use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{Judgment, PolicyCheck, TrialCall};
use crate::{Demand, Mode, Outcome, Verdict, audit::Decision, authorizer::contained, document::KEYS};

/// A row of a table of cases: a call or a bare input, and the decision that it must get.
#[derive(Clone, Debug)]
pub struct Case {
    name: String,
    line: u64,
    given: Given,
    decision: Decision,
    reason: Option<String>,
    demands: Vec<Demand>,
}

/// Why a text is not a table of cases. It names the line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCases(String);

#[derive(Clone, Debug)]
enum Given {
    Call(TrialCall),
    Input(Value),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    name: Spanned<String>,
    call: Option<TrialCall>,
    input: Option<Map<String, Value>>,
    decision: Decision,
    reason: Option<String>,
    #[serde(default)]
    demands: Vec<Demand>,
}

impl Case {
    /// Reads a YAML list of cases, which must not be empty.
    pub fn parse_table(yaml: &str) -> Result<Vec<Self>, InvalidCases> {
        let rows: Option<Vec<Row>> = serde_saphyr::from_str(yaml).map_err(|error| {
            InvalidCases(error.without_snippet().render_with_formatter(&UserMessageFormatter))
        })?;
        let rows = rows.filter(|rows| !rows.is_empty());
        rows.ok_or_else(|| InvalidCases("it lists no case".to_owned()))?.into_iter().map(Self::of).collect()
    }

    /// What the table calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The line of its name.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Its `input`, unless it is a `call`.
    pub fn input(&self) -> Option<&Value> {
        match &self.given {
            Given::Input(input) => Some(input),
            Given::Call(_) => None,
        }
    }

    /// Whether it must be allowed.
    pub fn expects_allow(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// The reason that it must get, if it names one.
    pub fn expected_reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The approvals that it must be made to wait for, and no others.
    pub fn expected_demands(&self) -> &[Demand] {
        &self.demands
    }

    /// Whether `judgment` is what it expects. A policy that fails meets no case, though it refuses.
    pub fn is_met_by(&self, judgment: &Judgment) -> bool {
        let is_decided = match self.decision {
            Decision::Allow => judgment.outcome() == Outcome::Allow,
            Decision::Deny => matches!(judgment.outcome(), Outcome::Denied | Outcome::Undefined),
        };
        // A title or an expiry counts only where the case names one.
        let is_made = |expected: &Demand| {
            judgment.demands().iter().any(|made| {
                made.asks_same_as(expected)
                    && expected.title().is_none_or(|title| made.title() == Some(title))
                    && expected.expires_in().is_none_or(|expiry| made.expires_in() == Some(expiry))
            })
        };
        is_decided
            && self.demands.iter().all(is_made)
            && judgment.demands().iter().all(|made| made.is_among(&self.demands))
            && self.expected_reason().is_none_or(|reason| reason == judgment.reason())
    }

    fn of(Row { name, call, input, decision, reason, demands }: Row) -> Result<Self, InvalidCases> {
        let line = name.referenced.line();
        let invalid = |problem: &str| InvalidCases(format!("the case at line {line} {problem}"));
        if decision == Decision::Deny && !demands.is_empty() {
            return Err(invalid("has `demands`, which only a call that is allowed can have"));
        }
        let given = match (call, input) {
            (Some(call), None) => Given::Call(call),
            // A case with a mistyped key would be denied for the wrong cause, and pass.
            (None, Some(input)) => match input.keys().find(|key| !KEYS.contains(&key.as_str())) {
                Some(key) => {
                    let keys = KEYS.join(", ");
                    return Err(invalid(&format!("has the input key {key:?}, which is none of: {keys}")));
                }
                None => Given::Input(input.into()),
            },
            _ => return Err(invalid("needs either `call` or `input`; an empty input is `input: {}`")),
        };
        Ok(Self { name: name.value, line, given, decision, reason, demands })
    }
}

impl PolicyCheck {
    /// What the policy says of a case, whatever the mode. It has findings only if the case is not met.
    pub async fn test(&self, case: &Case) -> Judgment {
        let policy = &*self.policy;
        let judgment = match &case.given {
            Given::Call(call) => self.ask(call, Mode::Strict).await,
            Given::Input(input) => {
                let verdict = contained(policy, async { policy.decide_document(input).await }).await;
                Judgment::strict(verdict.unwrap_or_else(Verdict::failed), input.clone())
            }
        };
        if case.is_met_by(&judgment) { judgment } else { self.explained(judgment).await }
    }
}
