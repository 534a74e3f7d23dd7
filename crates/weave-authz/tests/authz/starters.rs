use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Value, json};
use weave_authz::{Outcome, Rego, Verdict};

use crate::fixtures::{PATIENCE, call};

/// A folder of `policies/`, or a `NAME.rego` there with its `NAME.cases.yaml`.
pub(crate) struct Starter {
    pub(crate) policy: PathBuf,
    pub(crate) data: Option<PathBuf>,
    pub(crate) cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    name: String,
    pub(crate) input: Value,
    decision: Decision,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decision {
    Allow,
    Deny,
}

impl Starter {
    pub(crate) fn all() -> Vec<Self> {
        let entries = list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../policies"));
        let starters: Vec<_> = (entries.iter())
            .filter_map(|path| match path.extension().and_then(|extension| extension.to_str()) {
                Some("md" | "yaml") => None,
                Some("rego") => Some(Self::new(path.clone(), None, &path.with_extension("cases.yaml"))),
                _ => Some(Self::at(path)),
            })
            .collect();
        assert!(!starters.is_empty());
        starters
    }

    pub(crate) fn assert_decided(&self, case: &Case, verdict: &Verdict) {
        let outcome = if case.decision == Decision::Allow { Outcome::Allow } else { Outcome::Denied };
        let found = (verdict.outcome(), verdict.reason());
        assert_eq!(found, (outcome, Some(&*case.reason)), "{:?}, {}: {verdict:?}", self.policy, case.name);
    }

    fn at(dir: &Path) -> Self {
        let known = ["policy.rego", "data.yaml", "cases.yaml"].map(|name| dir.join(name));
        assert!(list(dir).iter().all(|file| known.contains(file)), "{dir:?} has a file that no case covers");
        let [policy, data, cases] = known;
        Self::new(policy, data.exists().then_some(data), &cases)
    }

    fn new(policy: PathBuf, data: Option<PathBuf>, cases: &Path) -> Self {
        let cases = fs::read_to_string(cases).unwrap_or_else(|error| panic!("no {cases:?}: {error}"));
        Self { policy, data, cases: serde_saphyr::from_str(&cases).unwrap() }
    }
}

fn list(dir: &Path) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(dir).unwrap_or_else(|error| panic!("{dir:?} is not a policy's folder: {error}"));
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn every_starter_decides_as_its_cases_say() {
    for starter in Starter::all() {
        let files = Rego::builder().policy_files([&starter.policy]).data_files(&starter.data);
        let policy = files.time_limit(PATIENCE).load().unwrap();
        for case in &starter.cases {
            starter.assert_decided(case, &policy.evaluate(&case.input));
        }
    }
}

#[test]
fn every_starter_allows_something_and_denies_no_input_and_a_foreign_orchestrator() {
    for Starter { policy, cases, .. } in Starter::all() {
        let has = |decision, fits: fn(&Value) -> bool| {
            cases.iter().any(|case| case.decision == decision && fits(&case.input))
        };
        assert!(has(Decision::Allow, |_| true), "{policy:?}");
        assert!(has(Decision::Deny, |input| *input == json!({})), "{policy:?}");
        let is_foreign =
            |input: &Value| input["caller_spiffe_id"] == "spiffe://partner.example/agent/orchestrator";
        assert!(has(Decision::Deny, is_foreign), "{policy:?}");
    }
}

#[test]
fn cases_use_only_keys_of_the_real_input() {
    let real = json!(call());
    for case in Starter::all().iter().flat_map(|starter| &starter.cases) {
        assert!(case.input.as_object().unwrap().keys().all(|key| real.get(key).is_some()), "{}", case.name);
    }
}
