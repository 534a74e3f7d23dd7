use std::{fs, path::PathBuf};

use futures::FutureExt;
use tempfile::TempDir;
use tokio::time::timeout;
use weave_authz::{Authorizer, Outcome, Rego};

use crate::{
    decisions::embedded,
    fixtures::{PATIENCE, call, eventually},
};

const POLICY: &str = "package test\nallow := data.open\n";

struct Watched {
    rego: Rego,
    policy: PathBuf,
    data: PathBuf,
    _dir: TempDir,
}

fn watched() -> Watched {
    let dir = tempfile::tempdir().unwrap();
    let (policy, data) = (dir.path().join("policy.rego"), dir.path().join("data.yaml"));
    fs::write(&policy, POLICY).unwrap();
    fs::write(&data, "open: true").unwrap();
    let rego = Rego::builder().policy_files([&policy]).data_files([&data]).load().unwrap().watch();
    Watched { rego, policy, data, _dir: dir }
}

#[tokio::test]
async fn an_edit_of_data_or_policy_is_in_force_when_it_is_announced() {
    let files = watched();
    let mut changes = files.rego.changes();
    let first = files.rego.decide(&call()).await;
    assert_eq!(first.outcome(), Outcome::Allow);

    fs::write(&files.data, "open: false").unwrap();
    timeout(PATIENCE, changes.changed()).await.unwrap();
    let second = files.rego.decide(&call()).await;
    assert_eq!(second.outcome(), Outcome::Denied);
    assert_ne!(second.revision(), first.revision());

    fs::write(&files.policy, "package test\nallow := true\n").unwrap();
    timeout(PATIENCE, changes.changed()).await.unwrap();
    assert_eq!(files.rego.decide(&call()).await.outcome(), Outcome::Allow);
}

#[tokio::test]
async fn a_broken_or_missing_file_keeps_the_last_good_policy_and_shows_in_health_until_mended() {
    let files = watched();
    let mut changes = files.rego.changes();
    let reports = async |cause: &str| files.rego.health().await.is_err_and(|problem| problem.contains(cause));

    fs::write(&files.policy, "package test\nallow if ) {\n").unwrap();
    eventually("the mistake is reported", async || reports("policy.rego:2").await).await;
    assert_eq!(files.rego.decide(&call()).await.outcome(), Outcome::Allow);

    fs::remove_file(&files.policy).unwrap();
    eventually("the loss is reported", async || reports("cannot read").await).await;
    assert_eq!(files.rego.decide(&call()).await.outcome(), Outcome::Allow);

    fs::write(&files.policy, POLICY).unwrap();
    eventually("health returns", async || files.rego.health().await.is_ok()).await;
    assert!(changes.changed().now_or_never().is_none(), "the policy in force never changed");
}

#[tokio::test]
async fn a_policy_that_reads_the_clock_has_streams_ask_again_without_any_edit() {
    for rules in ["allow if time.now_ns() > 0", "allow if input.communication.timestamp > \"2020\""] {
        for policy in [embedded(rules), embedded(rules).watch()] {
            timeout(PATIENCE, policy.changes().changed()).await.expect(rules);
        }
    }
}
