//! `weave authz explain`.

use std::path::PathBuf;

use serde_json::{Value, json};
use weave::{
    Config,
    authz::{Decider, Demand, PolicyCheck, RecordedDecision, Unjudged},
};

use super::{
    arguments,
    candidate::Candidate,
    log::{self, Entry, Log},
    report,
};
use crate::{
    failure::{Failure, Kind},
    output::{Output, note},
    status::Status,
};

const MAX_EVENTS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The decision's ID, as the caller was told it
    #[arg(value_name = "DECISION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Audit logs to search, or - for standard input [default: the config's]
    #[arg(long = "log", value_name = "FILE", num_args = 1..)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    candidate: Candidate,
}

struct Found {
    decision: Box<RecordedDecision>,
    record: Value,
    /// The other records under its ID.
    events: Vec<Value>,
}

pub(super) async fn run(args: &Args, config: Option<&Config>, out: &mut Output) -> Result<Status, Failure> {
    let found = find(&args.id.trim().to_ascii_lowercase(), &log::paths(&args.logs, config)?)?;
    found.show(out)?;
    let mut result = json!({"record": found.record, "events": found.events, "policy": null});
    match found.decision.decided_by() {
        // The record is an answer even while the policy on disk is broken, or not at hand.
        Decider::Policy => match args.candidate.open(config) {
            Ok(policy) => result["policy"] = ask_again(&found.decision, &policy, out).await?,
            Err(failure) => note(format_args!("warning: no rules are shown: {}", failure.message)),
        },
        Decider::Handoff => {
            out.line("The authority for handoffs decided this, on a context that is not kept.")?
        }
        _ => out.line("A check outside policy decided this, so no change to policy would alter it.")?,
    }
    out.json(&result)?;
    Ok(Status::Done)
}

fn find(id: &str, paths: &[PathBuf]) -> Result<Found, Failure> {
    let (mut decision, mut events, mut problem) = (None, Vec::new(), None);
    for path in paths {
        let mut log = Log::open(path)?;
        while let Some(entry) = log.next_with(id)? {
            match entry {
                Entry::Decision(found, record) if found.id() == id => decision = Some((found, record)),
                Entry::Other(event) if event["decision_id"] == id && events.len() < MAX_EVENTS => {
                    events.push(event)
                }
                Entry::Unreadable(why) => problem = Some(format!("{}:{}: {why}", log.name, log.line)),
                _ => {}
            }
        }
    }
    let Some((decision, record)) = decision else {
        let searched: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let mut failure = Failure::new(
            Kind::Unverified,
            format!("no decision {id} in {}", searched.join(", ")),
        )
        .hint(
            "it is in the log of the agent that decided; name rotated files and other replicas' with --log",
        );
        failure.causes.extend(problem);
        return Err(failure);
    };
    Ok(Found { decision, record, events })
}

impl Found {
    fn show(&self, out: &mut Output) -> Result<(), Failure> {
        let Self { decision, events, .. } = self;
        let input = decision.input();
        out.field(report::recorded_outcome(decision), decision.reason())?;
        out.field("approval by", report::approvers(decision.demands()))?;
        out.field("at", decision.timestamp())?;
        out.field("call", report::call(decision))?;
        out.field("on behalf of", input.chain().iter().map(|id| id.as_str()).collect::<Vec<_>>().join(", "))?;
        out.field("attested by", input.chain_attested_by().map_or("", |id| id.as_str()))?;
        out.field("payload", if self.record["erased"] == 1 { "erased" } else { "" })?;
        out.field("revision", decision.policy_revision().unwrap_or_default())?;
        for event in events {
            let details = &event["details"];
            let text = |key| details[key].as_str().unwrap_or_default();
            match event["event_type"].as_str().unwrap_or_default() {
                "SHADOW_CHECK" => {
                    let quoting = event["payload"]["reason"].as_str().filter(|_| event["erased"] == 0);
                    out.field(
                        "shadow",
                        [text("outcome"), quoting.unwrap_or(text("reason"))]
                            .join(": ")
                            .trim_end_matches(": "),
                    )?;
                    let demands = serde_json::from_value::<Vec<Demand>>(details["demands"].clone());
                    out.field("shadow asks", report::approvers(&demands.unwrap_or_default()))?
                }
                kind => out.field("then", format_args!("{kind} {details}"))?,
            }
        }
        Ok(())
    }
}

/// The log does not name the rule, so the policy is asked again, with what the log has of the input.
async fn ask_again(
    decision: &RecordedDecision,
    policy: &PolicyCheck,
    out: &mut Output,
) -> Result<Value, Failure> {
    let revision = policy.revision();
    let is_same = revision.as_deref().zip(decision.policy_revision()).map(|(now, then)| now == then);
    let (replayed, findings) = (policy.replay(decision).await, policy.explain(decision).await);
    let which = match is_same {
        Some(true) => "The same policy",
        Some(false) => "The policy has changed since, so other rules may have decided. This one",
        None => "The policy may have changed since. This one",
    };
    match &replayed {
        Ok(judgment) => {
            out.line(format_args!("{which} says {}: {}", report::outcome(judgment), judgment.reason()))?;
            report::grounds(judgment, out)?;
        }
        Err(unjudged) => out.line(format_args!("{which} cannot judge it again: {unjudged}"))?,
    }
    report::findings(&findings, 1, out)?;
    let why_missing = match &replayed {
        Err(Unjudged::NotKept(needs)) => arguments::why_missing(decision, needs),
        _ => None,
    };
    if let Some(why) = why_missing {
        out.line(format_args!("Note: {why}. If you have them, use `weave authz check --data`."))?;
    }
    Ok(json!({
        "revision": revision,
        "same_revision": is_same,
        "now": replayed.as_ref().ok().map(report::ruling_json),
        "unjudged": replayed.as_ref().err().map(ToString::to_string),
        "arguments_missing": why_missing,
        "findings": findings,
    }))
}
