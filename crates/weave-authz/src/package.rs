//! What a Rego package's rules mean. Both engines go through here, so that they agree.

use serde_json::Value;

use crate::{Demand, Outcome, PolicyError, Verdict};

/// The name of the package that decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Package(pub(crate) Vec<String>);

/// The rules that are read of the package.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    Allow,
    Deny,
    Reason,
    DenyReason,
    RequireApproval,
    DataErrors,
}

/// A rule's value, nothing if it is undefined, or why it could not be evaluated.
pub(crate) type Answer = Result<Option<Value>, String>;

impl Package {
    /// The place of one of its rules under `data`.
    #[cfg(feature = "rego")]
    pub(crate) fn path_of(&self, rule: &str) -> Vec<String> {
        [&self.0[..], &[rule.to_owned()]].concat()
    }

    /// Reads `a/b` or `a.b`. A path to the `allow` rule stands for its package, so that `deny` still counts.
    pub(crate) fn parse(name: &str) -> Result<Self, PolicyError> {
        let all: Vec<_> = name.trim_matches('/').split(['/', '.']).collect();
        let rooted = all.strip_prefix(&["data"]).unwrap_or(&all);
        let segments = rooted.strip_suffix(&["allow"]).unwrap_or(rooted);
        let is_name = |segment: &&str| {
            !segment.is_empty()
                && segment.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        };
        if segments.is_empty() || !segments.iter().all(is_name) {
            return Err(PolicyError::InvalidPackage(name.to_owned()));
        }
        Ok(Self(segments.iter().map(|&segment| segment.to_owned()).collect()))
    }
}

impl Default for Package {
    fn default() -> Self {
        Self(vec!["agentweave".to_owned(), "authz".to_owned()])
    }
}

impl Question {
    /// In the order of their discriminants.
    pub(crate) const ALL: [Self; 6] =
        [Self::Allow, Self::Deny, Self::Reason, Self::DenyReason, Self::RequireApproval, Self::DataErrors];

    /// Those that [`judge`] may ask. They come first.
    #[cfg(feature = "rego")]
    pub(crate) const OF_A_DECISION: [Self; 5] =
        [Self::Allow, Self::Deny, Self::Reason, Self::DenyReason, Self::RequireApproval];

    pub(crate) fn rule(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Reason => "reason",
            Self::DenyReason => "deny_reason",
            Self::RequireApproval => "require_approval",
            Self::DataErrors => "data_errors",
        }
    }
}

/// The outcome is settled before any reason is asked for, so no reason rule can change it.
///
/// Demands are read only where the operation `starts_work` and is allowed.
pub(crate) fn judge(starts_work: bool, mut ask: impl FnMut(Question) -> Answer) -> Verdict {
    let answers = ask(Question::Allow).and_then(|allow| Ok((allow, ask(Question::Deny)?)));
    let (allow, deny) = match answers {
        Ok((allow, deny)) => (allow, deny.filter(objects)),
        Err(detail) => return Verdict::failed(detail),
    };
    let for_refusal = &[Question::DenyReason, Question::Reason][..];
    let (verdict, explanations) = match (allow, &deny) {
        (_, Some(_)) | (Some(Value::Bool(false)), None) => (Verdict::denied(), for_refusal),
        (Some(Value::Bool(true)), None) => (Verdict::allow(), &[Question::Reason][..]),
        (None, None) => (Verdict::undefined().with_detail("the package gives `allow` no value"), for_refusal),
        (Some(_), None) => return Verdict::failed("`allow` is not a boolean"),
    };
    let verdict = match (starts_work && verdict.outcome() == Outcome::Allow)
        .then(|| ask(Question::RequireApproval))
    {
        None | Some(Ok(None)) => verdict,
        Some(Ok(Some(rule))) => match Demand::read_all(&rule).map(|demands| verdict.with_demands(demands)) {
            Ok(verdict) if verdict.outcome() == Outcome::Allow => verdict,
            Ok(failure) => return failure,
            Err(problem) => return Verdict::failed(format!("`require_approval` {problem}")),
        },
        Some(Err(detail)) => return Verdict::failed(detail),
    };
    let stated = || explanations.iter().find_map(|&question| words(ask(question).ok()??));
    match deny.and_then(words).or_else(stated) {
        Some(reason) => verdict.with_reason(reason),
        None => verdict,
    }
}

/// What a package's answer to [`Question::DataErrors`] says is wrong with its data, if anything.
pub(crate) fn data_problem(answer: Answer) -> Option<String> {
    const MAX_CHARACTERS: usize = 2000;
    let problem = match answer {
        Ok(errors) => {
            words(errors.filter(objects)?).unwrap_or_else(|| "`data_errors` is not empty".to_owned())
        }
        Err(failure) => failure,
    };
    Some(problem.chars().take(MAX_CHARACTERS).collect())
}

pub(crate) fn objects(deny: &Value) -> bool {
    match deny {
        Value::Bool(denies) => *denies,
        Value::Array(objections) => !objections.is_empty(),
        Value::Object(objections) => !objections.is_empty(),
        Value::Null | Value::Number(_) | Value::String(_) => true,
    }
}

fn words(value: Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text,
        Value::Array(members) => {
            let mut texts: Vec<_> = members.iter().filter_map(Value::as_str).collect();
            texts.sort_unstable();
            texts.join("; ")
        }
        _ => return None,
    };
    (!text.is_empty()).then_some(text)
}
