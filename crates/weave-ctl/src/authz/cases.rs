//! `weave authz test`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use weave::{
    Config,
    authz::{Case, Judgment, PolicyCheck},
};

use super::{candidate::Candidate, report};
use crate::{
    data, escape,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A YAML table of cases, or a folder with a cases.yaml. With no config and no --policy, the policy
    /// beside it is tested
    #[arg(value_name = "CASES", required = true)]
    tables: Vec<PathBuf>,
    #[command(flatten)]
    candidate: Candidate,
}

pub(super) async fn run(args: &Args, config: Option<&Config>, out: &mut Output) -> Result<Status, Failure> {
    let mut results = Vec::new();
    for path in &args.tables {
        let table = if path.is_dir() { path.join("cases.yaml") } else { path.clone() };
        let cases = read(&table)?;
        let policy = args.policy_for(&table, config)?;
        for case in &cases {
            results.push(judge(&table, case, &policy.test(case).await, out)?);
        }
    }
    let passed = results.iter().filter(|result| result["passed"] == true).count();
    let failed = results.len() - passed;
    out.line(format_args!("{passed} passed, {failed} failed"))?;
    out.json(&json!({"passed": passed, "failed": failed, "cases": results}))?;
    Ok(if failed == 0 { Status::Done } else { Status::Failed })
}

impl Args {
    /// Beside `cases.yaml` are `policy.rego` and `data.yaml`; beside `NAME.cases.yaml` is `NAME.rego`.
    fn policy_for(&self, table: &Path, config: Option<&Config>) -> Result<PolicyCheck, Failure> {
        let stem = table.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
        let (policy, data) = match stem.strip_suffix(".cases") {
            Some(name) => (table.with_file_name(format!("{name}.rego")), None),
            None => (table.with_file_name("policy.rego"), Some(table.with_file_name("data.yaml"))),
        };
        if config.is_none() && policy.exists() {
            return self.candidate.or_files(policy, data.filter(|data| data.exists())).open(None);
        }
        self.candidate.open(config)
    }
}

fn read(table: &Path) -> Result<Vec<Case>, Failure> {
    let name = table.to_string_lossy();
    let text = data::read(&name).map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot read {name}"))
            .because(&error)
            .hint("a table of cases is a UTF-8 file of at most 16 MiB")
    })?;
    Case::parse_table(&text).map_err(|error| {
        Failure::new(Kind::Usage, format!("{name} is not a table of cases: {error}")).hint(
            "it is a YAML list; each case has `name`, `call` or `input`, `decision` and perhaps `reason` and `demands`",
        )
    })
}

fn judge(table: &Path, case: &Case, judgment: &Judgment, out: &mut Output) -> Result<Value, Failure> {
    let decision = if case.expects_allow() { "allow" } else { "deny" };
    let passed = case.is_met_by(judgment);
    if !passed {
        let reason = case.expected_reason().map(|reason| format!(": {}", escape::inline(reason)));
        out.line(format_args!("{}:{}: {}", table.display(), case.line(), escape::inline(case.name())))?;
        out.line(format_args!("  expected {decision}{}", reason.unwrap_or_default()))?;
        for demand in case.expected_demands() {
            out.line(format_args!("    with approval by {}", report::demand_in_full(demand)))?;
        }
        out.line(format_args!("  got {}: {}", report::outcome(judgment), judgment.reason()))?;
        report::grounds(judgment, out)?;
    }
    Ok(json!({
        "file": table.to_string_lossy(),
        "line": case.line(),
        "name": case.name(),
        "passed": passed,
        "expected": {"decision": decision, "reason": case.expected_reason(), "demands": case.expected_demands()},
        "got": report::ruling_json(judgment),
        "findings": judgment.findings(),
    }))
}
