//! The examples that use the facade.

use std::{fs, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use weave::{authz::AuditLog, prelude::*};
use weave_dev::DevCa;

use crate::program::{PATIENCE, command, lines};

#[tokio::test]
async fn hello() {
    assert_eq!(
        lines("hello").await,
        ["Hello, Ada! Your certificate says spiffe://example.org/agent/visitor."]
    );
}

#[tokio::test]
async fn approval() {
    assert_eq!(
        lines("approval").await,
        [
            r#"spiffe://example.org/agent/clerk asks for {"refund_cents":2500}"#,
            "the clerk is denied by the callee's policy: the requester and those in its chain cannot decide",
            r#""the refund is approved""#,
        ]
    );
}

#[tokio::test]
async fn chat() {
    let lines = lines("chat").await;
    assert_eq!(
        Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix("host: "))),
        [
            "Chat 1, message 1. Go on.",
            "Chat 1, message 2. Go on.",
            "You said: hello, nice day.",
            "Chat 2, message 1. Go on.",
            "You said: me again.",
            "Chat 1, message 1. Go on.",
            "You said: hello.",
        ]
    );
}

#[tokio::test]
async fn extension() {
    assert_eq!(
        lines("extension").await,
        [r#"fr: "Bonjour, Ada!""#, "la: language: is not one that this agent speaks"]
    );
}

#[tokio::test]
async fn stage() {
    assert_eq!(
        lines("stage").await,
        [r#"CHG-7: "billing restarted""#, "CHG-8: it names no open change ticket"]
    );
}

#[tokio::test]
async fn handoff() {
    assert_eq!(
        lines("handoff").await,
        [
            "triage gets: The printer is jammed.",
            "triage is denied by the callee's policy: the input must be known to hold no PII",
            "intern is denied by the callee's policy: the requester lacks the capability delegate",
        ]
    );
}

#[tokio::test]
async fn workflow() {
    let lines = lines("workflow").await;
    let at = |event: &str| lines.iter().position(|line| line == event).unwrap();
    assert!(at("loud finished").max(at("words finished")) < at("framed started"));
    assert_eq!(lines.last().unwrap(), "** AGENTS LEARN TO QUEUE (4 words) **");
}

#[tokio::test]
async fn mesh() {
    assert_eq!(
        lines("mesh").await,
        [
            "A draft about looms, revised for spiffe://example.org/agent/writer on behalf of \
             spiffe://example.org/agent/reader",
            "The same port also answers as spiffe://example.org/agent/editor",
        ]
    );
}

#[tokio::test]
async fn library() -> Result<()> {
    let (folder, ca) = (tempfile::tempdir()?, DevCa::new("example.org".parse()?)?);
    let config = |name: &str| -> Result<Value> {
        let id = format!("spiffe://example.org/agent/{name}").parse()?;
        let pem = ca.write_pem(&id, Duration::from_secs(3600), folder.path())?;
        Ok(json!({
            "agent": {"name": name, "trust_domain": "example.org"},
            "identity": {
                "provider": "mtls-static",
                "certificate_path": pem.certificate,
                "private_key_path": pem.private_key,
                "ca_cert_path": pem.ca_cert,
            },
            "authorization": {"rules": [{"callers": ["spiffe://example.org/agent/*"]}]},
            "server": {"host": "127.0.0.1", "port": 0},
            "tasks": {"store": "memory"},
        }))
    };
    fs::write(folder.path().join("weave.yaml"), config("library")?.to_string())?;
    let mut process = command("library").current_dir(&folder).stdout(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(process.stdout.take().unwrap()).lines();
    let address = loop {
        let line = tokio::time::timeout(PATIENCE, log.next_line()).await??.expect("it should listen");
        let record: Value = serde_json::from_str(&line).expect(&line);
        if record["message"] == "listening" {
            break record["address"].clone();
        }
    };
    let client = async |name: &str| -> Result<RunningAgent> {
        let mut config = config(name)?;
        config["peers"] = json!({"library": {"address": address}});
        Ok(Agent::from_value(config)?.audit_log(AuditLog::off()).start().await?)
    };
    let (reader, admin) = (client("reader").await?, client("admin-ada").await?);

    let refused = reader.call::<_, Value>("library", "remove", "Moby-Dick").await;
    assert!(matches!(refused, Err(CallError::Denied { .. })), "{refused:?}");
    let search = || reader.call::<_, Vec<String>>("library", "search", &json!({"text": "M"}));
    assert_eq!(search().await?, ["Middlemarch", "Moby-Dick"]);
    admin.call::<_, Value>("library", "remove", "Moby-Dick").await?;
    assert_eq!(search().await?, ["Middlemarch"]);
    Ok(())
}
