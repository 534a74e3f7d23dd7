//! `weave doctor`.

use std::time::Duration;

use serde_json::json;
use weave::{Diagnosis, DiagnosisStatus};

use crate::{
    config::ConfigFile, deadline::seconds, failure::Failure, output::Output, progress, status::Status, style,
};

const MARK_WIDTH: usize = "warning".len();

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Wait this long for each check
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let findings = progress::during("checking", config.load()?.diagnose(args.timeout)).await;
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
    findings.iter().try_for_each(|finding| show(finding, width, out))?;
    let is_well = findings.iter().all(|finding| finding.status != DiagnosisStatus::Failed);
    out.json(&json!({"ok": is_well, "checks": findings}))?;
    Ok(if is_well { Status::Done } else { Status::Failed })
}

fn show(
    Diagnosis { check, status, detail, hint, .. }: &Diagnosis,
    width: usize,
    out: &mut Output,
) -> Result<(), Failure> {
    let (mark, style) = match status {
        DiagnosisStatus::Ok => ("ok", style::GOOD),
        DiagnosisStatus::Warning => ("warning", style::DOUBTFUL),
        DiagnosisStatus::Failed => ("failed", style::BAD),
        _ => ("skipped", style::QUIET),
    };
    let hint = hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    // Further lines are indented, so that no peer's text passes for a finding.
    let margin = format!("\n{:1$}", "", MARK_WIDTH + width + 4);
    let text = format!("{}{hint}", detail.trim_end()).replace('\n', &margin);
    out.styled(style, &format!("{mark:MARK_WIDTH$}"))?;
    out.text(&format!("  {check:width$}  {text}\n"))
}
