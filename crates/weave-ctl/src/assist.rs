//! `weave schema` and `weave completions`: what editors and shells need to help.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;
use weave::Config;

use crate::{Cli, failure::Failure, output::Output, status::Status};

pub(crate) fn schema(out: &mut Output) -> Result<Status, Failure> {
    let schema = Config::json_schema();
    out.data(&schema)?;
    out.json(&schema)?;
    Ok(Status::Done)
}

pub(crate) fn completions(shell: Shell, out: &mut Output) -> Result<Status, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weave", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.text(&script)?;
    out.json(&json!({"shell": shell.to_string(), "script": script}))?;
    Ok(Status::Done)
}
