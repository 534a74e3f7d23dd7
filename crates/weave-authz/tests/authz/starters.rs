use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value, json};
use weave_authz::{
    AgentFacts, Authorizer, Case, Direction, Outcome, PolicyCheck, PolicyError, PolicyInput, Rego,
};

use crate::fixtures::{PATIENCE, agent};

/// A starter, data with a mistake in it, and a word of the cause that must be given.
pub(crate) const MISTAKES: &[(&str, &str, &str)] = &[
    ("deny-with-exceptions", "{suspend: ['spiffe://a/b'], restricted: {}}", "suspend"),
    ("deny-with-exceptions", "{suspended: [], restrict: {delete: []}}", "restrict"),
    ("deny-with-exceptions", "{policy: {suspended: ['spiffe://a/b'], restricted: {}}}", "suspended"),
    ("deny-with-exceptions", "{suspended: null, restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: [retired], restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: ['spiffe://a/b/'], restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: ['spiffe://A/b'], restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: ['spiffe://a/*'], restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: 'spiffe://a/b, spiffe://a/c', restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: [['spiffe://a/b']], restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: {'spiffe://a/b': true}, restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: false, restricted: {}}", "suspended"),
    ("deny-with-exceptions", "{suspended: [], restricted: [delete]}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: delete}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: null}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: {delete: false}}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: {'delete*': []}}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: {'delete drop': []}}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: {tasks/cancel: []}}", "restricted"),
    ("deny-with-exceptions", "{suspended: [], restricted: {actions: {delete: []}}}", "restricted"),
    ("hub", "{operators: [], unlisted: [payroll]}", "unlisted"),
    ("hub", "{operators: [], unlist: ['spiffe://a/b']}", "unlist"),
    ("hub", "{operators: [], unlisted: {agents: ['spiffe://a/b']}}", "unlisted"),
    ("hub", "{operators: [ada], unlisted: []}", "operators"),
    ("hub", "{operators: ['group:operators'], unlisted: []}", "operators"),
    ("named-agents", "{grants: {a: {b: search}}}", "grants"),
    ("named-agents", "{grants: {a: [search]}}", "grants"),
    ("named-agents", "{grants: {a: {b: {search: '*'}}}}", "grants"),
    ("named-agents", "{grant: {a: {b: [search]}}}", "grants"),
    ("federation", "{federation: {home: 'spiffe://a', partners: {}}}", "home"),
    ("federation", "{federation: {home: a, partner: {}}}", "federation"),
    ("federation", "{federation: {home: a, partners: {b: {may_call: search}}}}", "may_call"),
    ("federation", "{federation: {home: a, partners: {b: {maycall: [search]}}}}", "may_call"),
    ("models", "{models: openai/a, tools: {}}", "models"),
    ("models", "{models: [], tools: {notes: null}}", "tools"),
    ("models", "{models: [], tools: [notes]}", "tools"),
    ("people", "{people: {grants: {support: [search]}, approvals: {}}}", "grants"),
    ("people", "{people: {grants: {}, aprovals: {}}}", "approvals"),
    ("people", "{people: {grants: {}, approvals: {}, audiences: {calendar: {agents: []}}}}", "audiences"),
    (
        "people",
        "{people: {grants: {}, approvals: {refund: {above: 1, approvers: [], quorum: 1}}}}",
        "approvals",
    ),
    ("on-behalf", "{on_behalf: {origins: {alice: [search]}, relays: []}}", "origins"),
    ("on-behalf", "{on_behalf: {origins: {'spiffe://a/b': search}, relays: []}}", "origins"),
    ("on-behalf", "{on_behalf: {origins: {}, relays: 'spiffe://a/b'}}", "relays"),
    ("on-behalf", "{on_behalf: {origins: {}, relays: [], atesters: []}}", "attesters"),
];

/// Data that is not written as the starter's own is, and must still deny the planner's `CancelTask` of `delete`.
pub(crate) const VARIANTS: &[&str] = &[
    "{suspended: 'spiffe://example.org/agent/planner', restricted: {}}",
    "{suspended: [], restricted: {delete: 'spiffe://example.org/agent/other'}}",
    "{suspended: [], restricted: {Delete: []}}",
    "{suspended: [], restricted: {CancelTask: []}}",
    "{suspended: [], restricted: {cancel_task: []}}",
    "{suspended: [], restricted: {cancelTasks: []}}",
];

pub(crate) fn policy_of(starter: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../policies/{starter}/policy.rego"))
}

pub(crate) fn cancel_by(caller: &str) -> PolicyInput {
    PolicyInput::new(Direction::Inbound, agent(caller), agent("worker"), "CancelTask").with_action("delete")
}

fn load(starter: &str, data: &str) -> Result<Rego, PolicyError> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("data.yaml");
    fs::write(&file, data).unwrap();
    Rego::builder().policy_files([policy_of(starter)]).data_files([file]).time_limit(PATIENCE).load()
}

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

#[test]
fn a_mistake_in_a_starters_data_is_refused_at_load_with_its_cause() {
    for (starter, data, cause) in MISTAKES {
        let error = load(starter, data).expect_err(data).to_string();
        assert!(error.contains("data.yaml") && error.contains(cause), "{data}: {error}");
    }
    let without_data = Rego::builder().policy_files([policy_of("deny-with-exceptions")]).load();
    assert!(without_data.unwrap_err().to_string().contains("suspended"));
}

#[tokio::test]
async fn a_deny_in_a_starters_data_holds_in_each_form_that_loads() {
    for data in VARIANTS.iter().chain(&["suspended: [spiffe://example.org/agent/planner]"]) {
        let policy = load("deny-with-exceptions", data).unwrap();
        assert_eq!(policy.decide(&cancel_by("planner")).await.outcome(), Outcome::Denied, "{data}");
    }
    let policy = load("deny-with-exceptions", VARIANTS[1]).unwrap();
    assert_eq!(policy.decide(&cancel_by("other")).await.outcome(), Outcome::Allow);

    let hub = load("hub", "unlisted: spiffe://example.org/agent/payroll").unwrap();
    for (found, outcome) in [("payroll", Outcome::Denied), ("worker", Outcome::Allow)] {
        let input = PolicyInput::new(Direction::Inbound, agent("planner"), agent("hub"), "DiscoverAgents")
            .with_action("ShowAgent")
            .with_arguments(json!({"agent": agent(found)}));
        assert_eq!(hub.decide(&input).await.outcome(), outcome);
    }
}

/// A starter as the agent `id` loads it, which offers `delete` and `get_status`.
fn load_as(id: &str, starter: &str, file: &Path, data: &str) -> Result<Rego, PolicyError> {
    fs::write(file, data).unwrap();
    let facts = AgentFacts {
        id: id.parse().unwrap(),
        federated: Vec::new(),
        peers: Vec::new(),
        capabilities: vec!["delete".to_owned(), "get_status".to_owned()],
        has_all_capabilities: true,
    };
    Rego::builder().policy_files([policy_of(starter)]).data_files([file]).for_agent(Some(facts)).load()
}

const WORKER: &str = "spiffe://example.org/agent/worker";

#[test]
fn a_denied_name_that_is_almost_one_of_the_agents_is_refused_at_load() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("data.yaml");
    let (worker, hub) = ((WORKER, "deny-with-exceptions"), ("spiffe://example.org/service/hub", "hub"));
    for ((id, starter), data, cause) in [
        (worker, "restricted: {delte: []}", "the nearest is `delete`"),
        (worker, "restricted: {deletes: []}", "the nearest is `delete`"),
        (worker, "restricted: {CancelTsk: []}", "the nearest is `CancelTask`"),
        (worker, "suspended: [spiffe://exmaple.org/agent/bad]", "the nearest is `example.org`"),
        (worker, "suspended: spiffe://example.org/agents/bad", "IDs here have `agent`"),
        (worker, "suspended: [spiffe://example.org/bad]", "write the whole path"),
        (hub, "unlisted: [spiffe://exmaple.org/agent/payroll]", "the nearest is `example.org`"),
        (hub, "unlisted: [spiffe://example.org/agents/payroll]", "IDs here have `agent`"),
    ] {
        let error = load_as(id, starter, &file, data).expect_err(data).to_string();
        assert!(error.contains("data.yaml") && error.contains(cause), "{data}: {error}");
    }
    load_as(hub.0, hub.1, &file, "unlisted: [spiffe://example.org/agent/payroll]").unwrap();
    for data in VARIANTS.iter().chain(&["restricted: {getStatus: [], SendMessage: []}", "suspended: []"]) {
        assert_eq!(load_as(worker.0, worker.1, &file, data).unwrap().data_warnings(), [""; 0], "{data}");
    }
    for data in ["restricted: {translate: []}", "suspended: [spiffe://partner.test/agent/bad]"] {
        assert_eq!(load_as(worker.0, worker.1, &file, data).unwrap().data_warnings().len(), 1, "{data}");
    }
}

#[tokio::test]
async fn a_slip_in_edited_data_leaves_the_last_good_data_in_force() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("data.yaml");
    let policy = load_as(WORKER, "deny-with-exceptions", &file, "restricted: {delete: []}").unwrap().watch();
    fs::write(&file, "restricted: {delte: []}").unwrap();
    let reported = async {
        while !policy.health().await.is_err_and(|problem| problem.contains("the nearest is `delete`")) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, reported).await.unwrap();
    assert_eq!(policy.decide(&cancel_by("planner")).await.outcome(), Outcome::Denied);
}

#[test]
fn a_key_that_is_repeated_in_data_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["data.json", "data.yaml"] {
        let file = dir.path().join(name);
        fs::write(&file, r#"{"suspended": ["spiffe://a/b"], "restricted": {}, "suspended": []}"#).unwrap();
        let rego = Rego::builder().policy_files([policy_of("deny-with-exceptions")]).data_files([file]);
        assert!(rego.load().unwrap_err().to_string().contains("suspended"), "{name}");
    }
}

#[test]
fn a_number_with_a_leading_zero_in_data_is_octal_as_in_opa() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("data.yaml");
    fs::write(&file, "codes: [0123, 10]").unwrap();
    let rego = Rego::builder().policy_source("a.rego", "package a\nallow if data.codes == [83, 10]");
    assert_eq!(
        rego.data_files([file]).load().unwrap().evaluate(&serde_json::json!({})).outcome(),
        Outcome::Allow
    );
}
