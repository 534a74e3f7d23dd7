//! Agents on a real SPIRE server and agent.

mod federation;
mod identities;
mod manual;
mod rotation;

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::harness::Spire;

/// A run of `weave` as the workload `program`.
fn weave(program: &Path, config: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.env_clear().arg("--config").arg(config).args(arguments);
    command
}

impl Spire {
    /// Runs a step in the life of an X.509 authority, and gives the authority's ID.
    fn authority(&self, step: &str, id: Option<&str>) -> String {
        let mut arguments = vec!["localauthority", "x509", step];
        arguments.extend(id.into_iter().flat_map(|id| ["-authorityID", id]));
        let answer = self.json(&arguments);
        let authority = answer.get("active").or_else(|| answer.as_object()?.values().next());
        authority.map(|it| &it["authority_id"]).and_then(Value::as_str).unwrap().to_owned()
    }
}
