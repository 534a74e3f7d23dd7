//! `weave authz replay`.

use std::path::PathBuf;

use serde_json::{Value, json};
use weave::{
    Config,
    authz::{Judgment, RecordedDecision, Unjudged},
};

use super::{
    arguments,
    candidate::Candidate,
    log::{self, Entry, Log},
    report,
};
use crate::{
    escape,
    failure::{Failure, Kind},
    output::Output,
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Audit logs, or - for standard input [default: the config's]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// How many of each kind to list; all are counted
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
    #[command(flatten)]
    candidate: Candidate,
}

#[derive(Default)]
struct Tally {
    unchanged: u64,
    newly_allowed: u64,
    /// Allowed by both policies, after other approvals.
    other_demands: u64,
    not_policy: u64,
    changed: Listing,
    unjudged: Listing,
    unreadable: Listing,
}

/// Counts everything, and keeps the first few in both forms.
#[derive(Default)]
struct Listing {
    count: u64,
    kept: Vec<(String, Value)>,
}

pub(super) async fn run(args: &Args, config: Option<&Config>, out: &mut Output) -> Result<Status, Failure> {
    let policy = args.candidate.open(config)?;
    let mut tally = Tally::default();
    for path in log::paths(&args.logs, config)? {
        let mut log = Log::open(&path)?;
        while let Some(entry) = log.next_with("")? {
            match entry {
                Entry::Decision(recorded, _) => match policy.replay(&recorded).await {
                    Err(Unjudged::Unavailable(problem)) => {
                        return Err(Failure::new(
                            Kind::Unreachable,
                            format!("cannot ask the policy: {problem}"),
                        ));
                    }
                    replayed => tally.count(&recorded, replayed, args.limit),
                },
                Entry::Other(_) => {}
                Entry::Unreadable(problem) => tally.unreadable.add(args.limit, || {
                    let text = format!("{}:{}: {}", log.name, log.line, escape::inline(&problem));
                    (text, json!({"file": log.name, "line": log.line, "problem": problem}))
                }),
            }
        }
    }
    if tally.unchanged + tally.not_policy + tally.changed.count + tally.unjudged.count == 0 {
        let mut failure = Failure::new(Kind::Usage, "the log holds no decision")
            .hint("an audit log has one JSON object a line, with the `event_type` AUTH_CHECK");
        failure.causes.extend(tally.unreadable.kept.into_iter().take(1).map(|(text, _)| text));
        return Err(failure);
    }
    tally.show(out)
}

impl Tally {
    fn count(&mut self, recorded: &RecordedDecision, replayed: Result<Judgment, Unjudged>, limit: usize) {
        match replayed {
            Ok(judgment) if judgment.agrees_with(recorded) => self.unchanged += 1,
            Ok(judgment) => {
                let was_allowed = recorded.is_allowed() || !recorded.demands().is_empty();
                self.newly_allowed += u64::from(judgment.is_allowed() && !was_allowed);
                self.other_demands += u64::from(judgment.is_allowed() && was_allowed);
                self.changed.add(limit, || {
                    let (outcome, once) =
                        (report::outcome(&judgment), report::once_approved(judgment.demands()));
                    let now = format!("would be {outcome}{once}: {}", judgment.reason());
                    entry(recorded, &now, "now", report::ruling_json(&judgment))
                });
            }
            Err(Unjudged::NotKept(needs)) => self.unjudged.add(limit, || {
                let why_missing = arguments::why_missing(recorded, &needs);
                let why = why_missing.map(|why| format!("; {why}")).unwrap_or_default();
                let (text, mut json) =
                    entry(recorded, &format!("may need {}{why}", needs.join(", ")), "needs", json!(needs));
                json["arguments_missing"] = json!(why_missing);
                (text, json)
            }),
            Err(_) => self.not_policy += 1,
        }
    }

    fn show(&self, out: &mut Output) -> Result<Status, Failure> {
        let Self { unchanged, newly_allowed, other_demands, not_policy, changed, unjudged, unreadable } =
            self;
        let newly_denied = changed.count - newly_allowed - other_demands;
        let demands =
            if *other_demands == 0 { String::new() } else { format!("{other_demands} with other demands, ") };
        changed.show("Would change:", out)?;
        unjudged.show("Cannot be judged, since the log does not keep what the policy reads:", out)?;
        unreadable.show("Cannot be read:", out)?;
        out.line(format_args!(
            "{unchanged} unchanged, {newly_denied} newly denied, {newly_allowed} newly allowed, {demands}{} not judged, \
             {not_policy} not made by this policy, {} unreadable",
            unjudged.count, unreadable.count,
        ))?;
        out.json(&json!({
            "counts": {
                "unchanged": unchanged,
                "newly_denied": newly_denied,
                "newly_allowed": newly_allowed,
                "other_demands": other_demands,
                "unjudged": unjudged.count,
                "not_policy": not_policy,
                "unreadable": unreadable.count,
            },
            "changed": changed.values(),
            "unjudged": unjudged.values(),
            "unreadable": unreadable.values(),
        }))?;
        Ok(if changed.count + unjudged.count + unreadable.count == 0 { Status::Done } else { Status::Failed })
    }
}

impl Listing {
    fn add(&mut self, limit: usize, entry: impl FnOnce() -> (String, Value)) {
        self.count += 1;
        if self.kept.len() < limit {
            self.kept.push(entry());
        }
    }

    fn show(&self, heading: &str, out: &mut Output) -> Result<(), Failure> {
        if self.count > 0 {
            out.line(heading)?;
        }
        self.kept.iter().try_for_each(|(text, _)| out.line(format_args!("  {text}")))?;
        match self.count - self.kept.len() as u64 {
            0 => Ok(()),
            more => out.line(format_args!("  and {more} more; raise --limit to list them")),
        }
    }

    fn values(&self) -> Vec<&Value> {
        self.kept.iter().map(|(_, value)| value).collect()
    }
}

fn entry(recorded: &RecordedDecision, news: &str, key: &str, value: Value) -> (String, Value) {
    let (input, was) = (recorded.input(), report::recorded_outcome(recorded));
    let (id, call) = (escape::inline(recorded.id()), report::call(recorded));
    let json = json!({
        "decision_id": recorded.id(),
        "timestamp": recorded.timestamp(),
        "direction": input.direction(),
        "caller_id": input.caller(),
        "callee_id": input.callee(),
        "operation": input.operation(),
        "action": input.action(),
        "was": {"allowed": recorded.is_allowed(), "outcome": was, "reason": recorded.reason(), "demands": recorded.demands()},
        key: value,
    });
    let was = match recorded.demands() {
        [] => escape::inline(was),
        demands => format!("allowed{}", report::once_approved(demands)),
    };
    (format!("{id} {call}\n    was {was}, {news}"), json)
}
