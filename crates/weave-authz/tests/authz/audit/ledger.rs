//! Signed logs, and what someone who has the file and no key can do to them.

use std::{fs, path::PathBuf, time::SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;
use weave_authz::{
    AuditCause, AuditLevel, AuditLog, AuditReport, AuditSettings, AuditVerifier, CheckpointChecker,
    CheckpointSigner, audit_files,
};
use weave_id::SpiffeId;

use crate::fixtures::agent;

pub(super) struct Ledger {
    pub(super) path: PathBuf,
    _dir: TempDir,
}

/// Signs with a keyed hash. The agent's tests use an SVID.
pub(super) struct Key(pub(super) SpiffeId);

impl Ledger {
    pub(super) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { path: dir.path().join("audit.jsonl"), _dir: dir }
    }

    pub(super) fn open(&self, settings: AuditSettings) -> AuditLog {
        let log = settings.file(&self.path).unwrap();
        log.sign_with(key());
        log
    }

    pub(super) fn lines(&self) -> Vec<String> {
        fs::read_to_string(&self.path).unwrap().lines().map(str::to_owned).collect()
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        audit_files(&self.path).unwrap()
    }

    pub(super) fn verify(&self) -> AuditReport {
        verify(self.files().iter().flat_map(|file| fs::read(file).unwrap()).collect::<Vec<_>>())
    }
}

impl CheckpointSigner for Key {
    fn id(&self) -> &SpiffeId {
        &self.0
    }

    fn sign(&self, claims: &Value) -> Result<String, String> {
        Ok(format!("{}.{claims}", sha256(&format!("{}{claims}", self.0))))
    }
}

impl CheckpointChecker for Key {
    fn open(&self, token: &str, _: SystemTime) -> Result<Value, String> {
        let claims = token.split_once('.').and_then(|(_, claims)| claims.parse().ok()).ok_or("malformed")?;
        if self.sign(&claims)? == token { Ok(claims) } else { Err("forged".to_owned()) }
    }
}

pub(super) fn key() -> Key {
    Key(agent("worker"))
}

pub(super) fn every(records: u64) -> AuditSettings {
    AuditSettings::default().checkpoint_records(records)
}

pub(super) fn fill(log: &AuditLog, records: usize) {
    for number in 0..records {
        log.note("TEST", AuditLevel::Info, &AuditCause::default(), &json!({"é\n": number, "ok": true}));
    }
}

pub(super) fn verify(log: impl AsRef<[u8]>) -> AuditReport {
    verify_with(AuditVerifier::new(&key()), log)
}

pub(super) fn verify_with(mut verifier: AuditVerifier<'_>, log: impl AsRef<[u8]>) -> AuditReport {
    verifier.read("log", log.as_ref()).unwrap();
    verifier.finish()
}

/// Numbers and hashes the lines anew, so that only signatures can tell.
pub(super) fn rechain(lines: &mut [String]) {
    let mut prev = "0".repeat(64);
    for (line, seq) in lines.iter_mut().zip(1..) {
        let hashed = format!(r#"{},"seq":{seq},"prev":"{prev}""#, line.rsplit_once(r#","seq":"#).unwrap().0);
        prev = sha256(&hashed);
        *line = format!(r#"{hashed},"hash":"{prev}"}}"#);
    }
}

fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
