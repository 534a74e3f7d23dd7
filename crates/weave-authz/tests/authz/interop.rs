use std::{
    env,
    ffi::OsString,
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use weave_authz::{Authorizer, Opa, Outcome};

use crate::{
    decisions::{EDGE_CASES, edge_input},
    demands,
    fixtures::{PATIENCE, eventually},
    semantics,
    starters::{MISTAKES, Starter, VARIANTS, cancel_by, policy_of},
};

pub(crate) struct Server {
    process: Child,
    endpoint: String,
    http: reqwest::Client,
}

impl Server {
    pub(crate) fn program() -> OsString {
        env::var_os("WEAVE_TEST_OPA").expect("WEAVE_TEST_OPA must name the opa program")
    }

    pub(crate) async fn start(dir: &Path, files: impl IntoIterator<Item = &Path>) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = Command::new(Self::program())
            .args(["run", "--server", "--skip-version-check", "--log-level=error"])
            .arg(format!("--addr={address}"))
            .args(files.into_iter().map(|file| file.file_name().unwrap()))
            .current_dir(dir)
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut server = Self { process, endpoint: format!("http://{address}"), http };
        let client = server.client("any");
        eventually("OPA is healthy", async || {
            assert_eq!(server.process.try_wait().unwrap(), None, "OPA ended");
            client.health().await.is_ok()
        })
        .await;
        // Only an OPA with a bundle of everything is asked around a failing rule, and such an OPA takes no policy by
        // PUT. So a rule pretends that there is one. No test changes a policy under a decision.
        let manifest = json!({"manifest": {"revision": "1", "roots": ["unused"]}}).to_string();
        let request = server.http.put(format!("{}/v1/data/system/bundles/test", server.endpoint));
        request.body(manifest).send().await.unwrap().error_for_status().unwrap();
        let request = server.http.put(format!("{}/v1/policies/pretense.rego", server.endpoint));
        let pretense = "package system.bundles.all\nmanifest := {\"roots\": [\"\"]}";
        request.body(pretense).send().await.unwrap().error_for_status().unwrap();
        server
    }

    /// Puts each text in a package `edge.caseN`. OPA has read the files by the time it is healthy.
    async fn with_cases(cases: impl Iterator<Item = &str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut files = Vec::new();
        for (index, rules) in cases.enumerate() {
            files.push(dir.path().join(format!("{index}.rego")));
            fs::write(&files[index], format!("package edge.case{index}\n{rules}\n")).unwrap();
        }
        Self::start(dir.path(), files.iter().map(|file| &**file)).await
    }

    async fn with_starter(starter: &str, data: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::copy(policy_of(starter), dir.path().join("policy.rego")).unwrap();
        fs::write(dir.path().join("data.yaml"), data).unwrap();
        Self::start(dir.path(), ["policy.rego", "data.yaml"].map(Path::new)).await
    }

    /// Puts `policy` in the place of the last one that was accepted.
    pub(crate) async fn accepts(&self, policy: &str) -> bool {
        self.try_to_load(policy).await.expect("OPA crashed")
    }

    /// `None` if OPA's compiler crashes or hangs on it.
    pub(crate) async fn try_to_load(&self, policy: &str) -> Option<bool> {
        let request = self.http.put(format!("{}/v1/policies/test.rego", self.endpoint));
        // OPA compiles it a second time, and its check of types does not always come out the same.
        let query = self.http.get(format!("{}/v1/data/nothing", self.endpoint));
        let limit = std::time::Duration::from_secs(20);
        let is_stored =
            request.body(policy.to_owned()).timeout(limit).send().await.ok()?.status().is_success();
        Some(is_stored && query.timeout(limit).send().await.ok()?.status().is_success())
    }

    /// The line of the error that OPA meets when it is asked for one rule of the package `test`.
    pub(crate) async fn line_of_error(&self, rule: &str, input: &Value) -> Option<u64> {
        let request =
            self.http.post(format!("{}/v1/data/test/{rule}?strict-builtin-errors=true", self.endpoint));
        let reply =
            request.body(json!({"input": input}).to_string()).send().await.ok()?.bytes().await.ok()?;
        serde_json::from_slice::<Value>(&reply).ok()?["errors"][0]["location"]["row"].as_u64()
    }

    pub(crate) fn client(&self, package: &str) -> Opa {
        Opa::builder(&self.endpoint).package(package).timeout(PATIENCE).build().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn every_starter_decides_on_opa_as_it_does_embedded() {
    for starter in Starter::all() {
        let files = starter.data.as_deref().into_iter().chain([&*starter.policy]);
        let server = Server::start(starter.policy.parent().unwrap(), files).await;
        let text = fs::read_to_string(&starter.policy).unwrap();
        let client = server.client(text.lines().find_map(|line| line.strip_prefix("package ")).unwrap());
        starter.assert_decided_by(client).await;
    }
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn every_edge_case_decides_on_opa_as_it_does_embedded() {
    let server = Server::with_cases(EDGE_CASES.iter().map(|case| case.0)).await;
    for (index, &(rules, outcome, reason)) in EDGE_CASES.iter().enumerate() {
        let verdict = server.client(&format!("edge/case{index}/allow")).decide(&edge_input()).await;
        assert_eq!((verdict.outcome(), verdict.reason()), (outcome, reason), "{rules}: {verdict:?}");
        assert!(!format!("{verdict:?}").contains("secret"), "{verdict:?}");
    }
    assert_eq!(server.client("not/loaded").decide(&edge_input()).await.outcome(), Outcome::Undefined);
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_gives_the_verdicts_that_are_expected_of_the_embedded_engine() {
    let rows = semantics::rows();
    let server = Server::with_cases(rows.iter().map(|row| &*row.0)).await;
    let mut differences = Vec::new();
    for (index, (rules, input, outcome)) in rows.iter().enumerate() {
        let verdict = server.client(&format!("edge/case{index}")).decide(input).await;
        differences.extend((verdict.outcome() != *outcome).then(|| format!("{rules}\n  is {verdict:?}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn on_opa_a_mistake_in_a_starters_data_refuses_every_call_with_its_cause() {
    for (starter, data, cause) in MISTAKES {
        let server = Server::with_starter(starter, data).await;
        let opa = server.client("weave/authz");
        let verdict = opa.decide(&cancel_by("planner")).await;
        let names_cause = verdict.detail().is_some_and(|detail| detail.contains(cause));
        assert!(verdict.outcome() == Outcome::Failed && names_cause, "{data}: {verdict:?}");
    }
    for data in VARIANTS {
        let server = Server::with_starter("deny-with-exceptions", data).await;
        let verdict = server.client("weave/authz").decide(&cancel_by("planner")).await;
        assert_eq!(verdict.outcome(), Outcome::Denied, "{data}");
    }
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_compiles_no_slip_and_runs_the_deprecated_builtins() {
    let server = Server::with_cases([].into_iter()).await;
    assert!(server.accepts("package test\nallow := true").await);
    for (rules, _) in semantics::SLIPS {
        assert!(!server.accepts(&format!("package test\n{rules}")).await, "{rules}");
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("test.rego"), semantics::DEPRECATED).unwrap();
    let arguments = ["eval", "--v0-compatible", "--format=raw", "--data=test.rego", "data.test.allow"];
    let output = Command::new(Server::program()).args(arguments).current_dir(&dir).output().unwrap();
    assert_eq!(output.stdout.trim_ascii(), b"true");
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_still_has_the_faults_that_the_embedded_engine_does_not_follow() {
    let server = Server::with_cases(semantics::FAULTS_OF_OPA.iter().map(|row| row.0)).await;
    for (index, (rules, x, outcome)) in semantics::FAULTS_OF_OPA.iter().enumerate() {
        let input = json!({"x": x.parse::<Value>().unwrap()});
        let verdict = server.client(&format!("edge/case{index}")).evaluate(&input).await;
        assert_eq!(verdict.outcome(), *outcome, "{rules}");
    }
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_gives_the_embedded_value_of_a_rule_that_it_first_needs_outside_a_negation() {
    let server = Server::with_cases([semantics::NEEDED_UNDER_NOT].into_iter()).await;
    let input = json!({"x": true});
    assert_eq!(server.client("edge/case0").evaluate(&input).await.outcome(), Outcome::Undefined);
    let request = server.http.post(format!("{}/v1/data/edge/case0/allow", server.endpoint));
    let reply =
        request.body(json!({"input": input}).to_string()).send().await.unwrap().bytes().await.unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&reply).unwrap(), json!({"result": true}));
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn opa_spells_the_numbers_in_data_files_as_expected() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("test.rego"), semantics::SHOWS_DATA).unwrap();
    for (name, text, shown) in semantics::SPELLED_DATA {
        fs::write(dir.path().join(name), text).unwrap();
        let server = Server::start(dir.path(), ["test.rego", name].map(Path::new)).await;
        assert_eq!(server.client("test").evaluate(&json!({})).await.reason(), Some(shown));
    }
}

#[tokio::test]
#[ignore = "needs OPA; run by cargo xtask interop"]
async fn demands_are_read_from_opa_as_they_are_embedded() {
    let policies = demands::policies();
    let server = Server::with_cases(policies.iter().map(String::as_str)).await;
    let clients = (0..policies.len()).map(|index| server.client(&format!("edge/case{index}")));
    demands::assert_read_by(&Vec::from_iter(clients)).await;
}
