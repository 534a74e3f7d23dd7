//! `weave demo`: real agents in separate processes, and an account of what they did.

mod handoff;
mod role;
mod scene;
mod stage;

use std::time::Duration;

use serde_json::{Map, Value, json};

pub(crate) use self::role::{ROLE_COMMAND, Role};
use self::{
    scene::SCENES,
    stage::{Stage, TRUST_DOMAIN},
};
use crate::{
    failure::{Failure, Kind},
    output::Output,
    signal::stop_signal,
    status::Status,
};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn run(out: &mut Output) -> Result<Status, Failure> {
    let stop = stop_signal()?;
    // Whichever comes first, the stage is dropped, and its processes and files go with it.
    tokio::select! {
        () = stop => Err(Failure::new(Kind::Interrupted, "the demo was interrupted")),
        outcome = tokio::time::timeout(PATIENCE, perform(out)) => outcome.map_err(|late| broken(late.into()))?,
    }
}

async fn perform(out: &mut Output) -> Result<Status, Failure> {
    out.line("Weave demo: agents in separate processes, mutual TLS, and a Rego policy at both ends.")?;
    let mut stage = Stage::set().await.map_err(broken)?;
    let (address, pid) = (stage.worker.address.clone(), stage.worker.pid());
    out.line(format_args!(
        "\nA development CA (not for production) serves identities over SPIFFE Workload API sockets.\n  \
         worker   spiffe://{TRUST_DOMAIN}/agent/worker   listens on {address} (pid {})\n  \
         planner  spiffe://{TRUST_DOMAIN}/agent/planner  calls it",
        pid.unwrap_or_default(),
    ))?;

    let mut reports = Vec::new();
    for (number, scene) in (1..).zip(&SCENES) {
        out.line(format_args!("\n{number}. {}", scene.title))?;
        let report = scene.play(&mut stage).await.map_err(broken)?;
        let (caller, pid) = (report.caller, report.pid.unwrap_or_default());
        out.line(format_args!(
            "   {caller} (pid {pid})$ weave call worker {} --data '{}'",
            scene.capability, scene.data
        ))?;
        for line in report.lines() {
            out.line(format_args!("   {line}"))?;
        }
        reports.push(report);
    }
    stage.worker.stop().await.map_err(|error| broken(error.into()))?;
    let audit = show_audit_logs(&stage, out)?;
    let handoffs = handoff::perform(&stage, SCENES.len() + 1, out).await?;

    let as_expected =
        reports.iter().all(|report| report.as_expected) && handoffs.iter().all(|report| report.as_expected);
    out.line(match as_expected {
        true => "\nEvery call ended as it should. `weave --help` lists the other commands.",
        false => "\nThe demo failed: a call did not end as it should.",
    })?;
    out.json(&json!({
        "as_expected": as_expected,
        "worker": {"address": address, "pid": pid},
        "calls": reports,
        "audit": audit,
        "handoffs": handoffs,
    }))?;
    Ok(if as_expected { Status::Done } else { Status::Failed })
}

fn show_audit_logs(stage: &Stage, out: &mut Output) -> Result<Map<String, Value>, Failure> {
    out.line("\nThe audit logs that these calls left:")?;
    let mut logs = Map::new();
    for actor in [&stage.planner, &stage.worker.actor, &stage.stranger] {
        let records = actor.audit_log().map_err(broken)?;
        for record in &records {
            let [id, direction, decision, action, reason] =
                ["decision_id", "direction", "decision", "action", "reason"]
                    .map(|key| record[key].as_str().unwrap_or_default());
            out.line(format_args!(
                "   {:8}  {id:.8}  {direction:8}  {decision:5}  {action:4}  {reason}",
                actor.name
            ))?;
        }
        logs.insert(actor.name.to_owned(), records.into());
    }
    Ok(logs)
}

fn broken(error: Box<dyn std::error::Error>) -> Failure {
    Failure::new(Kind::Internal, "the demo could not run")
        .because(&*error)
        .hint("it needs a writable temporary directory (TMPDIR), Unix sockets and a free port on 127.0.0.1")
}
