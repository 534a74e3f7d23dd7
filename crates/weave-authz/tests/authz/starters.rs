use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value, json};
use weave_authz::{Authorizer, Case, Outcome, PolicyCheck, Rego};

use crate::fixtures::PATIENCE;

/// A folder of `policies/`, or a `NAME.rego` there with its `NAME.cases.yaml`.
pub(crate) struct Starter {
    pub(crate) policy: PathBuf,
    pub(crate) data: Option<PathBuf>,
    pub(crate) cases: Vec<Case>,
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

    /// A starter also gives every case a reason, and leaves none undefined.
    pub(crate) async fn assert_decided_by(&self, policy: impl Authorizer) {
        let check = PolicyCheck::new(Arc::new(policy));
        for case in &self.cases {
            let judgment = check.test(case).await;
            let is_stated = case.expected_reason().is_some() && judgment.outcome() != Outcome::Undefined;
            assert!(
                case.is_met_by(&judgment) && is_stated,
                "{:?}, {}: {judgment:?}",
                self.policy,
                case.name()
            );
        }
    }

    fn at(dir: &Path) -> Self {
        let known = ["policy.rego", "data.yaml", "cases.yaml"].map(|name| dir.join(name));
        assert!(list(dir).iter().all(|file| known.contains(file)), "{dir:?} has a file that no case covers");
        let [policy, data, cases] = known;
        Self::new(policy, data.exists().then_some(data), &cases)
    }

    fn new(policy: PathBuf, data: Option<PathBuf>, cases: &Path) -> Self {
        let cases = fs::read_to_string(cases).unwrap_or_else(|error| panic!("no {cases:?}: {error}"));
        Self { policy, data, cases: Case::parse_table(&cases).unwrap() }
    }
}

fn list(dir: &Path) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(dir).unwrap_or_else(|error| panic!("{dir:?} is not a policy's folder: {error}"));
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn every_starter_decides_as_its_cases_say() {
    for starter in Starter::all() {
        let files = Rego::builder().policy_files([&starter.policy]).data_files(&starter.data);
        starter.assert_decided_by(files.time_limit(PATIENCE).load().unwrap()).await;
    }
}

#[test]
fn every_starter_allows_something_and_denies_no_input_and_a_foreign_orchestrator() {
    for Starter { policy, cases, .. } in Starter::all() {
        let has = |is_allowed, fits: fn(&Value) -> bool| {
            cases.iter().any(|case| case.expects_allow() == is_allowed && case.input().is_some_and(fits))
        };
        assert!(has(true, |_| true), "{policy:?}");
        assert!(has(false, |input| *input == json!({})), "{policy:?}");
        let is_foreign =
            |input: &Value| input["caller_spiffe_id"] == "spiffe://partner.example/agent/orchestrator";
        assert!(has(false, is_foreign), "{policy:?}");
    }
}
