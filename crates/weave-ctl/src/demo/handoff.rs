//! The demo's second part: triage may only delegate, and the summarizer alone may infer.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave::prelude::*;

use super::{
    broken,
    stage::{Called, Outcome, Stage, Worker},
};
use crate::{
    config::ConfigFile,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

const RESOURCE: &str = "llm://responses";

const SCENES: [Scene; 3] = [
    Scene {
        title: "A handoff: triage may ask, and the summarizer may act",
        executor: "summarizer",
        text: "The printer is jammed. It has been since Monday.",
        expected: Ok("The printer is jammed."),
    },
    Scene {
        title: "A handoff that a guardrail denies, although triage claims that there is no PII",
        executor: "summarizer",
        text: "Write to ada@example.org. She has the key.",
        expected: Err("no PII"),
    },
    Scene {
        title: "Triage runs the same code, but cannot infer",
        executor: "triage",
        text: "The printer is jammed. It has been since Monday.",
        expected: Err("lacks the capability openai_infer"),
    },
];

struct Scene {
    title: &'static str,
    executor: &'static str,
    text: &'static str,
    /// The summary, or a part of the denial's reason.
    expected: Result<&'static str, &'static str>,
}

/// What really happened in a scene.
#[derive(Serialize)]
pub(super) struct Report {
    title: &'static str,
    executor: &'static str,
    pid: Option<u32>,
    pub(super) as_expected: bool,
    #[serde(flatten)]
    answer: Answer,
    /// What the executor's audit log gained.
    audit: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Result(String),
    Error(Failure),
}

/// Plays the scenes, numbered from `first`.
pub(super) async fn perform(stage: &Stage, first: usize, out: &mut Output) -> Result<Vec<Report>, Failure> {
    let mut summarizer = stage.executor("summarizer").await.map_err(broken)?;
    let mut triage = stage.executor("triage").await.map_err(broken)?;
    triage.actor.introduce([&summarizer, &triage]).map_err(|error| broken(error.into()))?;
    out.line(format_args!(
        "\nHandoffs carry a one-shot token, and the guardrails in llm_guard.rego decide each one twice.\n  \
         triage      is granted `delegate`      listens on {}\n  \
         summarizer  is granted `openai_infer`  listens on {}",
        triage.address, summarizer.address,
    ))?;

    let mut reports = Vec::new();
    for (number, scene) in (first..).zip(&SCENES) {
        out.line(format_args!("\n{number}. {}", scene.title))?;
        out.line(format_args!("   triage asks {} to summarize {:?}", scene.executor, scene.text))?;
        let executor = if scene.executor == triage.actor.name { &triage } else { &summarizer };
        let report = scene.play(&triage, executor).await.map_err(broken)?;
        report.show(out)?;
        reports.push(report);
    }
    for agent in [&mut triage, &mut summarizer] {
        agent.stop().await.map_err(|error| broken(error.into()))?;
    }
    Ok(reports)
}

/// No model is called: the first sentence stands in for a summary, and an `@` for PII.
pub(super) fn summarize() -> Capability {
    let terms = Handoff::new("openai_infer", RESOURCE).daily_budget_cents(500).knows(|input, context| {
        context.insert("pii_detected".into(), input.to_string().contains('@').into());
    });
    Capability::new("summarize", |_: Context, text: String| async move {
        Ok(text.split_inclusive('.').next().unwrap_or_default().to_owned())
    })
    .handoff(terms)
}

/// The requester's side, in a process of its own.
pub(super) async fn ask(
    executor: &str,
    text: &str,
    config: &ConfigFile,
    out: &mut Output,
) -> Result<Status, Failure> {
    let claims = json!({
        "model": "gpt-4o-mini", "region": "EU", "data_classification": "internal",
        "pii_detected": false, "estimated_cost_cents": 15,
    });
    let outbound = config.load()?.outbound().await?;
    out.json(&outbound.call::<_, Value>(executor, "summarize", text).handoff(RESOURCE, claims).await?)?;
    Ok(Status::Done)
}

impl Scene {
    async fn play(&self, triage: &Worker, executor: &Worker) -> Outcome<Report> {
        let decisions_before = executor.actor.audit_log()?.len();
        let Called { pid, printed, .. } = triage.actor.run(&["ask", self.executor, self.text]).await?;
        let mut audit = executor.actor.audit_log()?.split_off(decisions_before);
        audit.retain(|record| record["direction"] == "inbound" && record["action"] != "summarize");

        let answer = match printed {
            Value::String(summary) => Answer::Result(summary),
            failure => Answer::Error(Failure::deserialize(failure)?),
        };
        let as_expected = match (&answer, self.expected) {
            (Answer::Result(summary), Ok(expected)) => summary == expected,
            (Answer::Error(failure), Err(reason)) => is_denial(failure) && failure.message.contains(reason),
            _ => false,
        };
        Ok(Report { title: self.title, executor: self.executor, pid, as_expected, answer, audit })
    }
}

impl Report {
    fn show(&self, out: &mut Output) -> Result<(), Failure> {
        out.line(match &self.answer {
            Answer::Result(summary) => format!("   ALLOWED  {summary:?}"),
            Answer::Error(failure) if is_denial(failure) => format!("   DENIED   {}", failure.message),
            Answer::Error(failure) => format!("   ERROR    {}", failure.message),
        })?;
        for record in &self.audit {
            let [id, decision, action, reason] = ["decision_id", "decision", "action", "reason"]
                .map(|key| record[key].as_str().unwrap_or_default());
            out.line(format_args!("            audit  {id:.8}  {decision:5}  {action:12}  {reason}"))?;
        }
        if !self.as_expected {
            out.line("   THIS IS NOT WHAT SHOULD HAVE HAPPENED")?;
        }
        Ok(())
    }
}

fn is_denial(failure: &Failure) -> bool {
    matches!(failure.kind, Kind::Denied)
}
