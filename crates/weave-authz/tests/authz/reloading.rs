use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::symlink,
    path::PathBuf,
    thread,
    time::Duration,
};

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

/// Longer than several reads of the files take.
const STALL: Duration = Duration::from_millis(900);
const FIRST_HALF: &str = "package test\nallow := true\n";
const SECOND_HALF: &str = "deny contains \"the last rule\" if true\n";

#[tokio::test]
async fn a_file_is_adopted_only_once_its_writer_has_closed_it() {
    for (is_data, is_new_file) in [(false, false), (false, true), (true, false)] {
        let files = watched();
        let mut changes = files.rego.changes();
        let (path, first, second) = match is_data {
            true => (&files.data, "other: 1\n", "open: false\n"),
            false => (&files.policy, FIRST_HALF, SECOND_HALF),
        };
        if is_new_file {
            fs::remove_file(path).unwrap();
        }
        let mut file = File::create(path).unwrap();
        file.write_all(first.as_bytes()).unwrap();
        assert!(timeout(STALL, changes.changed()).await.is_err(), "half of {path:?} was adopted");

        file.write_all(second.as_bytes()).unwrap();
        drop(file);
        timeout(PATIENCE, changes.changed()).await.unwrap();
        assert_eq!(files.rego.decide(&call()).await.outcome(), Outcome::Denied);
    }
}

#[tokio::test]
async fn a_start_waits_for_the_writer() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("policy.rego");
    let mut file = File::create(&path).unwrap();
    file.write_all(FIRST_HALF.as_bytes()).unwrap();
    let writer = thread::spawn(move || {
        thread::sleep(STALL);
        file.write_all(SECOND_HALF.as_bytes()).unwrap();
    });
    let rego = Rego::builder().policy_files([&path]).load().unwrap();
    assert_eq!(rego.decide(&call()).await.reason(), Some("the last rule"));
    writer.join().unwrap();
}

#[tokio::test]
async fn a_config_maps_swap_of_links_is_adopted_and_so_is_a_rename_over_an_open_file() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let publish = |version: &str, text: String| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("policy.rego"), text).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1", FIRST_HALF.into());
    symlink("..data/policy.rego", at("policy.rego")).unwrap();
    let rego = Rego::builder().policy_files([at("policy.rego")]).load().unwrap().watch();
    let outcome = async || rego.decide(&call()).await.outcome();

    publish("..2", [FIRST_HALF, SECOND_HALF].concat());
    fs::remove_dir_all(at("..1")).unwrap();
    eventually("the new version is in force", async || outcome().await == Outcome::Denied).await;

    let mut abandoned = File::create(at("policy.rego")).unwrap();
    abandoned.write_all(b"package").unwrap();
    fs::write(at("next"), FIRST_HALF).unwrap();
    fs::rename(at("next"), at("..2/policy.rego")).unwrap();
    eventually("the renamed file is in force", async || outcome().await == Outcome::Allow).await;
}

#[tokio::test]
async fn a_comment_hides_no_rule_when_lines_end_in_a_bare_carriage_return() {
    let text = format!("{FIRST_HALF}# A comment.\n{SECOND_HALF}").replace('\n', "\r");
    let rego = Rego::builder().policy_source("policy.rego", text).load().unwrap();
    assert_eq!(rego.decide(&call()).await.outcome(), Outcome::Denied);
}
