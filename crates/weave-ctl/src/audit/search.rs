//! `weave audit search`.

use std::{
    fs::File,
    io::{self, Read},
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde_json::value::RawValue;
use weave::{
    a2a::Timestamp,
    authz::{AuditFiles, AuditMatch, AuditQuery},
    id::SpiffeId,
};

use super::record;
use crate::{
    authz::named_logs,
    config::ConfigFile,
    escape,
    failure::{Failure, Kind},
    output::{Output, note},
    person,
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Audit logs, oldest first, or - for standard input; each brings its rotated files [default: the config's]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this task's records: its start, later decisions, its calls and its approvals
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only the records of the run with this trace ID, and of its tasks
    #[arg(long, value_name = "TRACE", alias = "trace")]
    run: Option<String>,
    /// Only calls and approvals by this SPIFFE ID or user:ISSUER/SUBJECT
    #[arg(long, value_name = "ID", value_parser = person::id)]
    caller: Option<SpiffeId>,
    /// Only what was done for this SPIFFE ID or user:ISSUER/SUBJECT: the person, else the first of the chain, else the caller
    #[arg(long, value_name = "ID", value_parser = person::id)]
    origin: Option<SpiffeId>,
    /// Only this outcome or decision, such as allow, deny, approved or failed; may be repeated
    #[arg(long = "outcome", value_name = "WORD")]
    outcomes: Vec<String>,
    /// Only this type of event, such as APPROVAL_DECIDED; may be repeated
    #[arg(long = "event", value_name = "TYPE")]
    event_types: Vec<String>,
    /// Only from this time on: 2026-05-11T10:30:00Z, a day in UTC, or an age such as 90m, 24h or 7d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<SystemTime>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<SystemTime>,
}

pub(super) fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let unreadable = |error| Failure::new(Kind::Usage, "cannot read the audit log").because(&error);
    let mut files = AuditFiles::default();
    for path in named_logs(&args.files, config.load_if_given()?.as_ref())? {
        add(&mut files, &path).map_err(unreadable)?;
    }
    let (mut found, mut is_damaged) = (0_u64, false);
    let searched = args.query().search(&files, |matched| {
        (found, is_damaged) = (found + u64::from(matched.record.is_some()), is_damaged || !matched.is_intact);
        match show(matched, out) {
            Ok(()) if !out.is_closed() => ControlFlow::Continue(()),
            shown => ControlFlow::Break(shown),
        }
    });
    searched.map_err(unreadable)?.break_value().transpose()?;
    out.end_array()?;
    if found == 0 {
        note("no record matches");
    }
    if is_damaged {
        note("hint: `weave audit verify` says what was done to the log");
    }
    Ok(if found == 0 || is_damaged { Status::Failed } else { Status::Done })
}

impl Args {
    fn query(&self) -> AuditQuery {
        let mut query = AuditQuery::default();
        (query.task, query.run) = (self.task.clone(), self.run.clone());
        (query.caller, query.origin) = (self.caller.clone(), self.origin.clone());
        (query.outcomes, query.event_types) = (self.outcomes.clone(), self.event_types.clone());
        (query.since, query.until) = (self.since, self.until);
        query
    }
}

/// A search reads its files more than once, so what comes through a pipe is copied to a file with no name.
fn add(files: &mut AuditFiles, path: &Path) -> io::Result<()> {
    let mut pipe: Box<dyn Read> = match path.metadata() {
        _ if path == "-" => Box::new(io::stdin().lock()),
        Ok(found) if !found.is_file() && !found.is_dir() => Box::new(File::open(path)?),
        _ => return files.add(path),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut copy)?;
    files.add_open(path, copy)
}

fn show(matched: AuditMatch, out: &mut Output) -> Result<(), Failure> {
    let place = escape::inline(&matched.place.to_string());
    let Some((entry, line)) = matched.record else {
        note(format_args!("warning: {place}: the line is damaged, and may have been a match"));
        return Ok(());
    };
    if !matched.is_intact {
        note(format_args!("warning: {place}: the record was edited"));
    }
    record::show(&entry, matched.is_intact, out)?;
    out.json_item(&RawValue::from_string(line).map_err(|error| Failure::of(Kind::Internal, &error))?)
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let age = units
        .into_iter()
        .find_map(|(unit, seconds)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds));
    let moment = |text: String| {
        let millis = serde_json::from_value::<Timestamp>(text.into()).ok()?.unix_millis();
        Some(SystemTime::UNIX_EPOCH + Duration::from_millis(millis.try_into().unwrap_or(0)))
    };
    (age.and_then(|age| SystemTime::now().checked_sub(Duration::from_secs(age))))
        .or_else(|| moment(text.to_owned()))
        .or_else(|| moment(format!("{text}T00:00:00Z")))
        .ok_or("must be a time such as 2026-05-11T10:30:00Z, a day such as 2026-05-11, or an age such as 24h")
}
